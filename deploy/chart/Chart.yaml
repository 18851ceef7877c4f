apiVersion: v2
name: fanin
description: A Fanin primary, its read replicas, and a job that takes snapshots
version: 0.1.0
kubeVersion: ">=1.27.0-0" # for a StatefulSet's first ordinal
