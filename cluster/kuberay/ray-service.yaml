# Serves one run, on a cluster of its own. To roll out another, change `run` and apply this again.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: addictsim-api
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    logging_config:
      enable_access_log: false
    applications:
      - name: addictsim
        route_prefix: /
        import_path: addictsim.pipeline.hosting:application
        args:
          run: /shared/runs/first
          min_replicas: 2
          max_replicas: 8
          replica_cpus: 1
          llm_gpus: 1
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token, secretName: addictsim-ray}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      # Replicas run on the workers.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          # One user on every pod, since a run is readable by its owner only.
          securityContext: &owner {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: addictsim-shared}}
          containers:
            - name: ray-head
              image: &image addictsim:0.2.0 # built from cluster/Dockerfile, under the name that you pushed it as
              env: &env
                - {name: HF_HOME, value: /shared/huggingface}
                - {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"} # several times the requests of Serve's own proxy
                - {name: ADDICTSIM_TOKEN, valueFrom: {secretKeyRef: {name: addictsim-api, key: token}}}
              envFrom: &s3 # the AWS_* variables, if logs or runs are on S3
                - secretRef: {name: addictsim-s3, optional: true}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: &head {cpu: "2", memory: 8Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *owner
            volumes: *volumes
            containers:
              - name: ray-worker
                image: *image
                env: *env
                envFrom: *s3
                volumeMounts: *mounts
                resources:
                  requests: &cpu {cpu: "4", memory: 16Gi}
                  limits: *cpu
      - groupName: a800
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            nodeSelector:
              nvidia.com/gpu.product: NVIDIA-A800-SXM4-80GB # as your nodes are labelled
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            securityContext: *owner
            volumes: *volumes
            containers:
              - name: ray-worker
                image: *image
                env: *env
                envFrom: *s3
                volumeMounts: *mounts
                resources:
                  requests: &a800 {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
                  limits: *a800
