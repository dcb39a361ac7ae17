# Logs, runs and models. Every pod mounts this at /shared.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: addictsim-shared
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared-files # yours: NFS, CephFS, Lustre or the like, with working file locks
  resources:
    requests:
      storage: 500Gi
