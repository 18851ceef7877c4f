# start.sh writes `key` and `targets.json` beside a copy of this file.
global:
  scrape_interval: 15s

scrape_configs:
  - job_name: fanin
    authorization:
      credentials_file: key
    tls_config:
      insecure_skip_verify: true # the certificate is for the public name, not the one inside the compose network
    file_sd_configs:
      - files: [targets.json]
