    columns:
      type: array
      items: {type: string}
      title: Columns to cluster by
      x-ui: {widget: multi-select, optionsSource: {type: inputColumns, port: input_data}}
    standardize: {type: boolean, title: Give all columns the same spread, default: false, x-ui: {widget: toggle}}
    nulls:
      type: string
      title: Missing values
      default: zero
      x-ui: {widget: select, optionsSource: {type: static, values: [zero, mean, skip, error]}}
