site_name: gofer
site_description: A Python runtime for LLM agents whose sessions survive crashes.
site_dir: build/site
use_directory_urls: false  # so that the pages also open from disk
hooks: [scripts/site_hooks.py]
watch: [README.md, CONTRIBUTING.md, src]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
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
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # Unpack[...]
            docstring_section_style: list
            filters: public
            members_order: source
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - guides/quickstart.md
      - guides/coming-from.md
      - guides/upgrading.md
  - Guides:
      - Building agents:
          - guides/writing-tools.md
          - guides/streaming.md
          - guides/structured-output.md
          - guides/applications.md
          - guides/agents.md
          - guides/skills.md
          - guides/mcp.md
          - guides/services.md
          - guides/code-mode.md
          - guides/testing.md
          - guides/extending.md
      - Control:
          - guides/approvals.md
          - guides/guardrails.md
          - guides/hooks.md
          - guides/budgets.md
          - guides/context.md
      - Sessions and workflows:
          - guides/sessions.md
          - guides/workflows.md
          - guides/subagents.md
          - guides/handoffs.md
          - guides/stores.md
      - Models:
          - guides/models.md
          - guides/clouds.md
          - guides/local-model.md
          - guides/credentials.md
      - Coding:
          - guides/chat.md
          - guides/shell.md
          - guides/editors.md
      - An assistant:
          - guides/hosting.md
          - guides/channels.md
          - guides/schedules.md
          - guides/memory.md
      - In production:
          - guides/runner.md
          - guides/frontends.md
          - guides/operations.md
          - guides/cluster.md
  - Reference:
      - reference/command.md
      - reference/settings.md
      - reference/tools.md
      - reference/server.md
      - reference/format.md
      - reference/security.md
      - reference/limits.md
      - reference/performance.md
      - reference/tested.md
  - Python API:
      - Overview: reference/api.md
      - reference/api/core.md
      - reference/api/events-and-messages.md
      - reference/api/errors.md
      - reference/api/extensions.md
      - reference/api/tools-and-skills.md
      - reference/api/service-clients.md
      - reference/api/storage.md
      - reference/api/hosts.md
      - reference/api/test-helpers.md
  - The project:
      - architecture.md
      - contributing.md
