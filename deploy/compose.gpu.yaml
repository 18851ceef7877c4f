# docker compose -f compose.yaml -f compose.gpu.yaml up -d
services:
  fanin:
    image: fanin:cuda
    build:
      target: cuda
    environment:
      FANIN_DEVICE: cuda # not auto, which would serve from the CPU if the GPU were missing
    shm_size: 1g # for NCCL, with FANIN_WORKERS
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GPU:-0}"]
              capabilities: [gpu]

  replica:
    image: fanin:cuda
    environment:
      FANIN_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${REPLICA_GPU:-1}"] # another one, since a service takes most of its GPU's memory
              capabilities: [gpu]
