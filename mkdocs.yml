site_name: steinindex
theme:
  name: readthedocs
nav:
  - index.md
  - Guides:
      - genes.md
      - mixtures.md
      - survival.md
      - questions.md
      - table.md
      - neuron.md
      - phase-retrieval.md
  - Reference:
      - command-line.md
      - data.md
      - large-data.md
      - inference.md
      - calibration.md
      - plots-and-report.md
      - model-files.md
      - api.md
  - The paper's estimators:
      - paper.md
      - stein-estimators.md
      - densities.md
      - sparse-pca.md
  - Background:
      - method.md
      - accuracy.md
      - benchmarks.md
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
