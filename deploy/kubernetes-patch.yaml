# Records a Deployment's server, with no change to its image. It suits the Restricted pod security profile.
# Set the three values marked EDIT, then: kubectl patch deployment NAME --patch-file kubernetes-patch.yaml
# prometheus-scrape.yaml has the job that finds its port.
spec:
  template:
    spec:
      initContainers:
        - name: leakblame
          image: leakblame:0.2.0 # EDIT: where you pushed the Containerfile's image
          resources: # equal, so that a Guaranteed pod stays one
            requests: { cpu: 250m, memory: 256Mi }
            limits: { cpu: 250m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: leakblame, mountPath: /leakblame }
      containers:
        - name: server # EDIT: the server's container
          command:
            - /leakblame/bin/leakblame
            - run
            - --rolling=256M
            - --listen=0.0.0.0:9464
            - --output=/captures/server
            - --
            # EDIT: one line for each word of the container's `command`. If it has none, give its image's ENTRYPOINT and,
            # unless it has `args`, its CMD too: Kubernetes ignores both once there is a `command`. To print them:
            #   docker image inspect -f '{{json .Config.Entrypoint}} {{json .Config.Cmd}}' IMAGE
            - THE-SERVERS-COMMAND
          ports:
            - { name: leakblame, containerPort: 9464 }
          volumeMounts:
            - { name: leakblame, mountPath: /leakblame, readOnly: true }
            - { name: leakblame-captures, mountPath: /captures }
      volumes:
        - name: leakblame
          emptyDir: { sizeLimit: 200Mi }
        # It outlives a restart. Earlier captures take up to twice --rolling more.
        - name: leakblame-captures
          emptyDir: { sizeLimit: 1Gi }
