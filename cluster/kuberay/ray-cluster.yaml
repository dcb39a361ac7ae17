# A cluster for jobs. Both worker groups scale from zero.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: addictsim
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: addictsim-ray}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    # A job's driver runs here, and its tasks on the workers.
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
            envFrom: &s3 # the AWS_* variables, if logs or runs are on S3
              - secretRef: {name: addictsim-s3, optional: true}
            volumeMounts: &mounts
              - {name: shared, mountPath: /shared}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              requests: &head {cpu: "4", memory: 16Gi}
              limits: *head
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 16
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
                requests: &cpu {cpu: "8", memory: 32Gi}
                limits: *cpu
    - groupName: a800 # one pod holds the a800x4 recipe, and two the nodes recipe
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
                requests: &a800 {cpu: "32", memory: 256Gi, nvidia.com/gpu: "4"}
                limits: *a800
