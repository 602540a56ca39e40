site_name: embedcache
site_description: Encode texts once, then train and ship classifiers, scorers and rankers from the cached vectors.
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site loads nothing from third parties. highlight.js would come from a CDN, so Pygments colours the code.
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

nav:
  - Get started:
      - Overview: index.md
      - install.md
      - Tutorial: tutorial.md
      - examples/README.md
  - Guides:
      - classes.md
      - few-labels.md
      - pairs.md
      - ranking.md
      - your-data.md
      - raters.md
      - choose-encoder.md
      - runs.md
      - fine-tuning.md
      - cache.md
      - paid-api.md
      - similar-texts.md
      - clusters.md
      - serve.md
      - ship.md
  - Concepts:
      - spaces.md
      - validation.md
      - privacy.md
  - Reference:
      - commands.md
      - api.md
      - files.md
      - trainers.md
      - settings.md
      - reports.md
      - votes.md
      - encoders.md
      - service.md
      - format.md
  - The project:
      - results.md
      - architecture.md
      - changelog.md
