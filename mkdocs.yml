site_name: gpusmooth
copyright: © the gpusmooth developers. BSD 3-clause licence.
use_directory_urls: false  # so that the built site also opens from disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [gpusmooth, README.md, CHANGELOG.md, CONTRIBUTING.md]

nav:
  - Home: README.md
  - Smoothing:
      - regression.md
      - fits.md
      - trends.md
      - counts.md
      - groups.md
      - grids.md
  - Correcting omics tables:
      - drift.md
      - cyclic.md
  - recipes.md
  - Data and hardware:
      - Containers: containers.md
      - dask.md
      - gpu.md
      - resources.md
  - Look-up:
      - reference.md
      - translations.md
      - accuracy.md
      - speed.md
      - speed_predictors.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from a CDN; Pygments colours the code instead

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warnings: false }
            extensions: [docs/hooks.py:Docstrings]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_source: false
