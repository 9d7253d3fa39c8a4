cases: {name: own_mlp, model: "models:MLP", inputs: {shape: [1, 4]}}
