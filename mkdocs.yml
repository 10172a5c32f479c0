# Build with `scripts/run --group docs mkdocs build --strict`, then open site/index.html.
site_name: backprop-zoo
use_directory_urls: false # so that the pages can be opened without a server

theme:
  name: material
  font: false # the default fonts come from another host
  features: [content.code.copy, navigation.sections]

nav:
  - Home: index.md # the README, added by the hook
  - User guide:
      - gradient-check.md
      - checking-libraries.md
      - checking-many-files.md
      - backprop.md
      - layers.md
      - playground.md
      - experiments.md
      - training.md
      - scores.md
      - data.md
      - recipes.md
      - sweeps.md
      - tasks.md
      - results.md
      - python.md
      - performance.md
      - formats.md
      - architecture.md
  - API reference:
      - reference/index.md
      - reference/training.md
      - reference/data.md
      - reference/sweeps.md
      - reference/check.md
      - reference/nn.md
      - reference/layers.md
      - reference/experiments.md
      - reference/plots.md
      - reference/flax.md
      - reference/sklearn.md

validation:
  anchors: warn

hooks:
  - scripts/mkdocs_hooks.py

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
