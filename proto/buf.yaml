version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore:
    - podyard/_internal
breaking:
  use:
    - FILE
