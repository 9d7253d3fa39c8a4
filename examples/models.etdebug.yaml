# yaml-language-server: $schema=../pytest_etdebug/case_files/case-file.schema.json
cases:
  - name: mlp
    model: models:MLP
    args: {hidden: 16}
    inputs:
      - {shape: [1, 4], dtype: float32}
    backends: [portable, xnnpack]

  - name: cnn
    model: models:CNN
    inputs:
      - {shape: [1, 3, 8, 8]}
    backends: [portable, xnnpack]

  - name: attention
    model: models:Attention
    inputs:
      - {shape: [1, 4, 8]}
    backends: [portable, xnnpack]
