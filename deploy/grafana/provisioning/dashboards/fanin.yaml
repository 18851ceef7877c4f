apiVersion: 1
providers:
  - name: fanin
    type: file
    options:
      path: /etc/grafana/dashboards
