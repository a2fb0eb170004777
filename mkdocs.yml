site_name: miml-jax
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
hooks: [.ci/site_hooks.py]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
nav:
  - index.md
  - Guides: [first-folder.md, objects.md, maps.md, stacks.md, network.md, runs.md, strategy.md, cost-model.md, repeat.md, bags.md]
  - Reference: [labelling.md, measuring.md, files.md, library.md, api.md, extending.md, devices.md, formats.md, routes.md]
  - How it works: [pixels.md, costs.md, method.md, mtml.md, architecture.md]
  - Results:
      - results.md
      - results/masks.md
      - results/objects.md
      - results/network.md
      - results/check.md
      - results/effort.md
      - results/vg.md
      - results/sf.md
      - results/bags.md
      - results/speed.md
