# Written by `byzmarina compose`. Change the config and run that again.
services:
  prepare:
    image: ${BYZMARINA_IMAGE:-byzmarina:cuda}
    build:
      args:
        TORCH_VARIANT: ${TORCH_VARIANT:-cu130}
  server:
    image: ${BYZMARINA_IMAGE:-byzmarina:cuda}
    environment:
      BYZMARINA_DEVICE: cpu
  worker-0:
    image: ${BYZMARINA_IMAGE:-byzmarina:cuda}
    environment:
      BYZMARINA_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices:
          - driver: nvidia
            device_ids:
            - '0'
            capabilities:
            - gpu
  worker-1:
    image: ${BYZMARINA_IMAGE:-byzmarina:cuda}
    environment:
      BYZMARINA_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices:
          - driver: nvidia
            device_ids:
            - '0'
            capabilities:
            - gpu
  worker-2:
    image: ${BYZMARINA_IMAGE:-byzmarina:cuda}
    environment:
      BYZMARINA_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices:
          - driver: nvidia
            device_ids:
            - '0'
            capabilities:
            - gpu
  worker-3:
    image: ${BYZMARINA_IMAGE:-byzmarina:cuda}
    environment:
      BYZMARINA_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices:
          - driver: nvidia
            device_ids:
            - '0'
            capabilities:
            - gpu
  attacker-4:
    image: ${BYZMARINA_IMAGE:-byzmarina:cuda}
    environment:
      BYZMARINA_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices:
          - driver: nvidia
            device_ids:
            - '0'
            capabilities:
            - gpu
