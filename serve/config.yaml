# For `serve deploy serve/config.yaml`, on a cluster whose nodes have defectfarm installed.
# The cluster's environment needs DEFECTFARM_HOME, and DEFECTFARM_API_KEY with 16 characters or more.
proxy_location: Disabled  # the endpoint has a quicker gateway of its own, on the head

applications:
  - name: defectfarm
    import_path: defectfarm.serving.deployment:application
    args:
      host: 127.0.0.1  # 0.0.0.0 opens it to the network; the key is needed either way
      port: 8000
      request_timeout_s: 120
      log_mb: 0  # room for each model's log; `replicas` fixes their number
