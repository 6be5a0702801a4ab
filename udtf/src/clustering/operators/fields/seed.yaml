    seed: {type: integer, title: Random seed, default: 42, x-ui: {widget: number}}
