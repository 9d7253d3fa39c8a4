"""The ways in. Each module makes a ``Lowered`` of one kind of input: a model, files, passes or an observed lowering."""
