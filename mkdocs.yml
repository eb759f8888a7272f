site_name: steinindex
theme:
  name: readthedocs
nav:
  - Quickstart: index.md
  - estimators.md
  - Guides:
      - how-to.md
      - examples.md
      - command-line.md
      - effects.md
      - mixtures.md
      - survival.md
      - responses.md
      - prediction-intervals.md
      - inference.md
      - plots-and-report.md
      - model-files.md
      - large-data.md
  - Background:
      - method.md
      - paper.md
      - stein-estimators.md
      - densities.md
      - sparse-pca.md
  - Figures:
      - accuracy.md
      - benchmarks.md
  - api.md
  - architecture.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
