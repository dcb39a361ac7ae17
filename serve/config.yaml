# serve deploy serve/config.yaml
# To roll out another run, change `run` and deploy again.
proxy_location: HeadOnly # EveryNode puts a proxy on each node that has a replica
http_options:
  host: 127.0.0.1 # any other address needs ADDICTSIM_TOKEN in the environment of every Ray node
  port: 8000
logging_config:
  enable_access_log: false
applications:
  - name: addictsim
    route_prefix: /
    import_path: addictsim.pipeline.hosting:application
    args: # `run`, and any option of `addictsim serve` but host and port
      run: /shared/runs/demo # a path that every node sees, or s3://bucket/run
      min_replicas: 1
      max_replicas: 2
