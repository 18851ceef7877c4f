# `mkdocs serve` shows the manual, with an API reference made from the SDK's docstrings.
site_name: Fanin
site_dir: build/site
theme:
  name: readthedocs
exclude_docs: |
  *.py
  __pycache__/
watch: [clients/python/fanin]
hooks: [docs/reference/plugin.py]

validation:
  omitted_files: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [clients/python]
          options:
            extensions: [docs/reference/plugin.py]
            docstring_options: {returns_multiple_items: false, warn_missing_types: false}
            filters: []
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Getting started: [install.md, tutorial.md, concepts.md]
  - Guides:
      - pyg.md
      - files.md
      - message-passing.md
      - training.md
      - sampling.md
      - time.md
      - serving.md
      - fraud.md
      - from-dgl.md
      - distributed.md
      - sizing.md
      - production.md
      - deployment.md
      - kubernetes.md
      - operations.md
      - console.md
  - Reference:
      - operators.md
      - Python API:
          - Overview: reference/index.md
          - reference/client.md
          - reference/graph.md
          - reference/values.md
          - reference/ops.md
          - reference/functions.md
          - reference/nn.md
          - reference/pyg.md
          - reference/making.md
          - reference/data.md
          - reference/batches.md
          - reference/sampling.md
          - reference/errors.md
      - protocol.md
      - flight.md
      - performance.md
      - compatibility.md
  - Internals:
      - architecture.md
      - sdk-internals.md
      - service-internals.md
      - compiler.md
      - kernels.md
      - contributing.md
