- id: zoo-check
  name: check hand-written gradients
  description: Runs each changed script and notebook, and fails on a wrong gradient.
  entry: zoo check --table
  # The programs need the project's own packages, so the hook runs in the project's environment.
  language: system
  files: \.(py|ipynb)$
  exclude: (^|/)setup\.py$
  require_serial: true
