    id_column:
      type: string
      title: Id column
      description: Without one, all columns are kept
      x-ui: {widget: select, optionsSource: {type: inputColumns, port: input_data}}
