# The whole pipeline, on the cluster in ray-cluster.yaml, whose groups, storage and token it uses.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: addictsim-run
spec:
  clusterSelector:
    ray.io/cluster: addictsim
  entrypoint: addictsim job run /shared/logs/watch --out /shared/runs/first --recipe a800x4
