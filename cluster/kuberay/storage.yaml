# The workspace, which every pod mounts. Its storage class must allow ReadWriteMany.
# For S3, leave this out, remove the volumes, and set DEFECTFARM_HOME to the s3:// address.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: defectfarm-workspace
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
