# Records a Deployment's server, with no change to its image. It suits the Restricted pod security profile.
# Set the three values marked EDIT, then: kubectl patch deployment NAME --patch-file kubernetes-patch.yaml
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      initContainers:
        - name: leakblame
          image: leakblame:0.1.0 # EDIT: where you pushed the Containerfile's image
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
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
            - /usr/bin/tf_serving_entrypoint.sh # EDIT: its own command, or its image's entry point. Its args follow.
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
