# The manual as a site. `make docs` builds it, and fails on a broken link.
# Zensical, the successor of this theme, reads this file too. It does not yet check links to code.
site_name: Plait
docs_dir: build/manual
site_dir: build/site
exclude_docs: __pycache__

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes, navigation.sections, search.highlight]

extra_css: [docs/site.css]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, toc: {permalink: true}]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            # The extension is read from its stubs.
            allow_inspection: false
            docstring_style: null
            filters: public
            heading_level: 1
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_if_no_docstring: true
            extensions: [tools/public_api.py]

nav:
  - Overview: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/guides/fine-tune.md
      - docs/guides/port-from-mlx.md
      - docs/guides/compile.md
      - docs/guides/profile.md
      - docs/guides/embed.md
      - docs/guides/several-machines.md
      - docs/guides/gpu.md
      - docs/guides/add-a-model.md
  - Reference:
      - docs/reference/training.md
      - docs/reference/training-data.md
      - docs/reference/commands.md
      - docs/reference/models.md
      - docs/reference/model-files.md
      - docs/reference/compile.md
      - docs/reference/mlx.md
      - docs/reference/distributed.md
      - docs/reference/gpu.md
      - docs/reference/threads.md
      - docs/reference/cpp.md
      - docs/reference/formats.md
      - docs/performance.md
      - Python API:
          - docs/reference/api/README.md
          - plait.core: docs/reference/api/core.md
          - plait.core.random: docs/reference/api/core.random.md
          - plait.core.fast: docs/reference/api/core.fast.md
          - plait.core.linalg: docs/reference/api/core.linalg.md
          - plait.core.fft: docs/reference/api/core.fft.md
          - plait.core.distributed: docs/reference/api/core.distributed.md
          - plait.core.metal: docs/reference/api/core.metal.md
          - plait.core.cuda: docs/reference/api/core.cuda.md
          - plait.core.config: docs/reference/api/core.config.md
          - plait.nn: docs/reference/api/nn.md
          - plait.nn.losses: docs/reference/api/nn.losses.md
          - plait.nn.init: docs/reference/api/nn.init.md
          - plait.nn.utils: docs/reference/api/nn.utils.md
          - plait.nn.layers.distributed: docs/reference/api/nn.layers.distributed.md
          - plait.optimizers: docs/reference/api/optimizers.md
          - plait.utils: docs/reference/api/utils.md
          - plait.lm: docs/reference/api/lm.md
          - plait.compat: docs/reference/api/compat.md
  - Design:
      - docs/architecture.md
      - docs/design/cpu.md
      - docs/design/metal.md
  - CONTRIBUTING.md
  - CHANGELOG.md
