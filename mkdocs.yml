# `make docs` builds the manual into build/site.
site_name: isaac_maskppo
site_dir: build/site
strict: true
use_directory_urls: false  # so that it opens from the disk, with no server
exclude_docs: |
  mkdocs_hooks.py
  requirements.txt
  __pycache__/
hooks: [docs/mkdocs_hooks.py]
validation: {anchors: warn, omitted_files: warn}
theme:
  name: material
  font: false  # or it would fetch one
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]
markdown_extensions: [pymdownx.superfences, tables, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # the source is read and never imported, so torch is not needed
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Tutorials: [tutorial-grasper.md, tutorial-shortcut.md, tutorial-lerobot.md]
  - Inspecting: [inspect.md, setup.md, audit.md, factors.md, lerobot.md, monitor.md, statewise.md]
  - Training: [grasping.md, objects.md, configuration.md, runs.md, simulators.md, isaac-lab.md]
  - Reference: [api.md, reference.md, results.md, troubleshooting.md, glossary.md, development.md, CHANGELOG.md]
