site_name: Canter
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_", "!^act_on_columns$"]
nav:
  - index.md
  - Starting: [tutorial.md, from-sb3.md, troubleshooting.md, recipes.md]
  - Training:
      [envs.md, training.md, settings.md, features.md, pixels.md, tasks.md, logged-data.md,
       resuming.md, scaling.md, logs.md]
  - Tools: [checking.md, plotting.md, watching.md, tuning.md, agents.md, deploying.md, replay.md]
  - Algorithms:
      [algorithms/sac.md, algorithms/tqc.md, algorithms/crossq.md, algorithms/td3.md,
       algorithms/ddpg.md, algorithms/svg.md, algorithms/qtopt.md, algorithms/dqn.md,
       algorithms/pqn.md, algorithms/ppo.md, algorithms/a2c.md, algorithms/reinforce.md]
  - Reference: [api.md, results.md, benchmarks.md, architecture.md, new-algorithm.md]
