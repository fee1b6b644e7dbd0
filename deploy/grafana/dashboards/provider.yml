apiVersion: 1
providers:
  - name: byzmarina
    type: file
    options:
      path: /config/dashboards
