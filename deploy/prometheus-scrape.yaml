# Add this job to Prometheus's configuration. It scrapes each pod that has kubernetes-patch.yaml's port,
# and leaves the server's own metrics and annotations as they are.
scrape_configs:
  - job_name: leakblame
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - { action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: leakblame }
      - { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: pod }
