//! Operator YAML: how a table function appears in a visual designer.

use datafusion::arrow::datatypes::DataType;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_norway::{Mapping, Value};
use tarn_common::convert::is_text;
use tarn_common::{Error, Result, did_you_mean, same_name, type_name};
use tarn_udtf::Signature;
use tarn_udtf::function::Parameter;

use crate::warehouse::{FunctionDefinition, Language};

/// The version of the format, which a document names in its `schema` key.
const SCHEMA: &str = "custom-operator-v0.1.0";
const MAX_BYTES: usize = 1 << 20;

/// Each widget, and the types of value that it edits.
const WIDGETS: [(&str, &[&str]); 9] = [
    ("input", &["string", "number", "integer"]),
    ("textarea", &["string"]),
    ("expression", &["string"]),
    ("checkbox", &["boolean"]),
    ("toggle", &["boolean"]),
    ("number", &["number", "integer"]),
    ("slider", &["number", "integer"]),
    ("select", &["string", "number", "integer"]),
    ("multi-select", &["array"]),
];

/// An operator whose YAML has been checked against its function's signature.
#[derive(Debug)]
pub struct Operator {
    pub id: String,
    pub name: String,
    /// The JSON Schema of its fields, as JSON, in the order written.
    pub config: String,
}

/// The top level of operator YAML.
#[derive(Deserialize)]
struct Document {
    schema: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    id: String,
    name: String,
    #[serde(default)]
    config: Mapping,
    #[serde(default)]
    ports: Ports,
}

/// The tables that an operator takes and returns.
#[derive(Default, Deserialize)]
struct Ports {
    #[serde(default)]
    input: Vec<Port>,
    #[serde(default)]
    output: Vec<Port>,
}

#[derive(Deserialize)]
struct Port {
    name: String,
}

/// The JSON Schema of an operator's form.
#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    properties: Mapping,
    #[serde(default)]
    required: Vec<String>,
}

/// One field of the form, which sets the parameter of the same name.
#[derive(Deserialize)]
struct Property {
    #[serde(rename = "type")]
    kind: String,
    items: Option<Box<Property>>,
    default: Option<Value>,
    minimum: Option<f64>,
    maximum: Option<f64>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    #[serde(rename = "x-ui", default)]
    ui: Ui,
}

/// How a field is edited.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ui {
    widget: Option<String>,
    options_source: Option<Options>,
}

/// Where the choices of a field come from: a fixed list, or the columns of an input.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Options {
    Static { values: Vec<Value> },
    InputColumns { port: String },
}

/// The text of a Python module's leading docstring.
pub fn docstring(code: &str) -> Option<&str> {
    // Skip the blank lines and comments before it, and then the prefix of a raw string.
    let start = code
        .split_inclusive('\n')
        .take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#'))
        .map(str::len)
        .sum::<usize>();
    let rest = code[start..].trim_start().trim_start_matches(['r', 'R']);
    ["\"\"\"", "'''"]
        .into_iter()
        .find_map(|quotes| Some(rest.strip_prefix(quotes)?.split_once(quotes)?.0))
}

/// Deserializes a part of the document.
fn read<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_norway::from_value(value).map_err(|error| Error::new(error.to_string()))
}

impl Operator {
    /// Parses and checks the operator in `text`. Returns `None` if no line of `text` declares the
    /// operator schema, since it is then some other text, such as an ordinary docstring.
    pub fn parse(text: &str, signature: &Signature) -> Result<Option<Self>> {
        let declares_schema = |line: &str| {
            line.trim().strip_prefix("schema").is_some_and(|rest| {
                rest.trim_start_matches([':', ' ', '"', '\''])
                    .starts_with("custom-operator")
            })
        };
        if !text.lines().any(declares_schema) {
            return Ok(None);
        }
        Self::checked(text, signature)
            .map(Some)
            .map_err(|error| error.within("operator YAML"))
    }

    /// Parses operator YAML, and checks its ports and properties against `signature`.
    fn checked(text: &str, signature: &Signature) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::new("it is longer than the limit of 1 MiB"));
        }
        let document: Document =
            serde_norway::from_str(text).map_err(|error| Error::new(error.to_string()))?;
        let refuse = |message: String| Err(Error::new(message).with_help([signature.to_string()]));
        if document.schema != SCHEMA || document.kind.as_ref().is_some_and(|kind| kind != "uc-udtf")
        {
            return Err(Error::new(format!(
                "a table function's operator has `schema: {SCHEMA}` and `type: uc-udtf`"
            )));
        }

        // The input ports must match the TABLE parameters, which are those without a data type.
        let tables: Vec<&str> = signature
            .parameters
            .iter()
            .filter(|parameter| parameter.data_type.is_none())
            .map(|parameter| parameter.name.as_str())
            .collect();
        if let Some(port) = document
            .ports
            .input
            .iter()
            .find(|port| !tables.iter().any(|table| same_name(table, &port.name)))
        {
            return refuse(format!(
                "the input port `{}` is not a TABLE parameter",
                port.name
            ));
        }
        if document.ports.input.len() != tables.len() || document.ports.output.len() > 1 {
            return refuse(
                "it takes one input port for the TABLE parameter, and one output port at most"
                    .into(),
            );
        }

        // Each property must name a parameter, and fit it.
        let config: Config = read(Value::Mapping(document.config.clone()))
            .map_err(|error| error.within("config"))?;
        let fields: Vec<&str> = config.properties.keys().filter_map(Value::as_str).collect();
        for (name, property) in config.properties.iter() {
            let name = name.as_str().unwrap_or("");
            let Some(parameter) = signature
                .parameters
                .iter()
                .find(|parameter| same_name(&parameter.name, name))
            else {
                let help = did_you_mean(
                    name,
                    signature.parameters.iter().map(|parameter| &parameter.name),
                );
                return refuse(format!("the property `{name}` is not a parameter"))
                    .map_err(|error| error.with_help(help));
            };
            read(property.clone())
                .and_then(|property: Property| property.check(parameter, &tables))
                .map_err(|error| error.within(format_args!("property `{name}`")))?;
        }
        if let Some(name) = config
            .required
            .iter()
            .find(|name| !fields.contains(&name.as_str()))
        {
            return refuse(format!("`{name}` is required, but is not a property"));
        }

        // Each scalar parameter must get a value, from the form or from its default.
        let is_unset = |parameter: &&Parameter| {
            parameter.data_type.is_some()
                && parameter.default.is_none()
                && !fields.iter().any(|field| same_name(field, &parameter.name))
        };
        if let Some(parameter) = signature.parameters.iter().find(is_unset) {
            return refuse(format!(
                "the parameter `{}` has neither a property nor a DEFAULT",
                parameter.name
            ));
        }

        let config = serde_json::to_string(&document.config)
            .map_err(|error| Error::new(format!("config: {error}")))?;
        Ok(Self {
            id: document.id,
            name: document.name,
            config,
        })
    }
}

impl Property {
    /// Whether a parameter of `data_type` can take this property's values.
    fn fits(&self, data_type: &DataType) -> bool {
        match (self.kind.as_str(), data_type) {
            ("array", DataType::List(item)) => self
                .items
                .as_ref()
                .is_none_or(|items| items.fits(item.data_type())),
            ("number" | "integer", _) => data_type.is_numeric(),
            ("boolean", _) => *data_type == DataType::Boolean,
            ("string", _) => is_text(data_type) || data_type.is_temporal(),
            _ => false,
        }
    }

    /// Whether `value` has the property's type, and is within its bounds and choices.
    fn allows(&self, value: &Value) -> bool {
        let in_bounds = |number: f64| {
            self.minimum.is_none_or(|least| number >= least)
                && self.maximum.is_none_or(|most| number <= most)
        };
        let has_type = match (self.kind.as_str(), value) {
            ("array", Value::Sequence(items)) => self
                .items
                .as_ref()
                .is_none_or(|schema| items.iter().all(|item| schema.allows(item))),
            ("number", Value::Number(number)) => number.as_f64().is_some_and(in_bounds),
            ("integer", Value::Number(number)) => number
                .as_i64()
                .is_some_and(|number| in_bounds(number as f64)),
            ("boolean", Value::Bool(_)) | ("string", Value::String(_)) => true,
            _ => false,
        };
        has_type
            && self
                .choices
                .as_ref()
                .is_none_or(|choices| choices.contains(value))
    }

    /// Checks the property against its `parameter`. `tables` names the function's TABLE parameters.
    fn check(&self, parameter: &Parameter, tables: &[&str]) -> Result<()> {
        let refuse = |message: String| Err(Error::new(message));
        if !parameter
            .data_type
            .as_ref()
            .is_some_and(|data_type| self.fits(data_type))
        {
            return refuse(format!(
                "its type {} does not fit the parameter's {}",
                self.kind,
                parameter
                    .data_type
                    .as_ref()
                    .map_or("TABLE".into(), type_name)
            ));
        }
        if self
            .minimum
            .zip(self.maximum)
            .is_some_and(|(least, most)| least > most)
        {
            return refuse("its minimum is above its maximum".into());
        }
        if self
            .default
            .as_ref()
            .is_some_and(|default| !self.allows(default))
        {
            return refuse(
                "its default is not of its type, or outside its bounds or choices".into(),
            );
        }

        // The options must suit the property, or its items if it is an array.
        let item = self.items.as_deref().unwrap_or(self);
        match &self.ui.options_source {
            Some(Options::InputColumns { port })
                if !tables.iter().any(|table| same_name(table, port)) =>
            {
                return refuse(format!(
                    "its options come from `{port}`, which is not an input port"
                ));
            }
            Some(Options::InputColumns { .. })
                if !["string", "array"].contains(&item.kind.as_str()) =>
            {
                return refuse("its options are columns, whose names are strings".into());
            }
            Some(Options::Static { values })
                if item.kind != "array"
                    && !values
                        .iter()
                        .all(|value| item.allows(value.get("value").unwrap_or(value))) =>
            {
                return refuse("one of its options is not of its type".into());
            }
            _ => {}
        }

        // The widget must exist, suit the type, and have the settings that it needs.
        let Some(widget) = self.ui.widget.as_deref() else {
            return Ok(());
        };
        match WIDGETS.iter().find(|(name, _)| *name == widget) {
            None => refuse(format!(
                "there is no widget `{widget}`; the widgets are {}",
                WIDGETS.map(|(name, _)| name).join(", ")
            )),
            Some((_, kinds)) if !kinds.contains(&self.kind.as_str()) => refuse(format!(
                "the widget {widget} does not edit a value of type {}",
                self.kind
            )),
            _ if widget == "slider" && self.minimum.and(self.maximum).is_none() => {
                refuse("a slider needs a minimum and a maximum".into())
            }
            _ if widget.ends_with("select")
                && self.ui.options_source.is_none()
                && item.choices.is_none() =>
            {
                refuse(format!(
                    "the widget {widget} needs an optionsSource or an enum"
                ))
            }
            _ => Ok(()),
        }
    }
}

/// The operator that a function's body holds, if it holds one. A Python function has the YAML in
/// its docstring. Any other may also have it as its whole body.
pub fn operator_of(
    function: &FunctionDefinition,
    signature: &Signature,
) -> Result<Option<Operator>> {
    let body = function.body.as_deref();
    let text = if function.language == Language::Python {
        body.and_then(docstring)
    } else {
        body.map(|body| docstring(body).unwrap_or(body))
    };
    text.map_or(Ok(None), |text| Operator::parse(text, signature))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_docstring_may_follow_comments_but_not_code() {
        assert_eq!(docstring("# note\n\nr'''a'''\nx = 1"), Some("a"));
        assert_eq!(docstring("x = 1\n'''a'''"), None);
        assert_eq!(docstring("'''never closed"), None);
    }
}
