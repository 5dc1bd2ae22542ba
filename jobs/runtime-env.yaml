# For `ray job submit --working-dir . --runtime-env jobs/runtime-env.yaml`.
# Only our source is uploaded. The cluster's nodes already have the dependencies.
py_modules: [lib/defectfarm]
excludes: [/docs, /tests]

# The workspace is the one that the head was started with. To name another:
# env_vars: {DEFECTFARM_HOME: /mnt/shared/defectfarm}
