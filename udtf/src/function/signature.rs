//! A function's parameters, and the matching of a call to them.

use std::fmt;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tarn_common::convert::{exactly, is_text};
use tarn_common::{Error, Result, did_you_mean, same_name, type_name};
use tarn_dialect::planner::{Argument, Call, Value};

use super::arguments::Arguments;

/// The name and parameters of a table function.
#[derive(Debug, Clone)]
pub struct Signature {
    /// The function's name.
    pub name: String,
    /// The parameters, in the order of positional arguments.
    pub parameters: Vec<Parameter>,
}

/// One parameter of a [`Signature`].
#[derive(Debug, Clone)]
pub struct Parameter {
    /// The parameter's name.
    pub name: String,
    /// The type of a constant, or `None` for a table.
    pub data_type: Option<DataType>,
    /// Its value when a call leaves it out.
    pub default: Option<ScalarValue>,
}

impl Signature {
    /// A function without parameters.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            parameters: Vec::new(),
        }
    }

    /// Adds the table parameter. A function has at most one.
    pub fn table(self, name: &str) -> Self {
        self.with(name, None, None)
    }

    /// Adds a constant that every call must give.
    pub fn required(self, name: &str, data_type: DataType) -> Self {
        self.with(name, Some(data_type), None)
    }

    /// Adds a constant with a default, which may be `ScalarValue::Null`.
    pub fn optional(
        self,
        name: &str,
        data_type: DataType,
        default: impl Into<ScalarValue>,
    ) -> Self {
        self.with(name, Some(data_type), Some(default.into()))
    }

    fn with(
        mut self,
        name: &str,
        data_type: Option<DataType>,
        default: Option<ScalarValue>,
    ) -> Self {
        self.parameters.push(Parameter {
            name: name.into(),
            data_type,
            default,
        });
        self
    }

    /// Gives every parameter its value, of its declared type.
    pub fn bind(&self, call: Call) -> Result<Arguments> {
        let function = &self.name;

        // Every error shows the signature as its help.
        let refuse = |error: Error, at| Err(error.with_help([self.to_string()]).at(at));

        // Match each argument to a parameter, by position until the first one that has a name.
        let mut given: Vec<Option<Argument>> = vec![None; self.parameters.len()];
        let mut named = false;
        for (position, argument) in call.arguments.into_iter().enumerate() {
            let index = match &argument.name {
                None if named => {
                    return refuse(
                        Error::new(format!(
                            "{function} has a positional argument after a named one"
                        )),
                        argument.position,
                    );
                }
                None if position < given.len() => position,
                None => {
                    return refuse(
                        Error::new(format!(
                            "{function} takes at most {} arguments",
                            given.len()
                        )),
                        argument.position,
                    );
                }
                Some(name) => match self
                    .parameters
                    .iter()
                    .position(|parameter| same_name(&parameter.name, name))
                {
                    Some(index) => index,
                    None => {
                        let suggestion = did_you_mean(
                            name,
                            self.parameters.iter().map(|parameter| &parameter.name),
                        );
                        return refuse(
                            Error::new(format!("{function} has no argument `{name}`"))
                                .with_help(suggestion),
                            argument.position,
                        );
                    }
                },
            };
            if given[index].is_some() {
                return refuse(
                    Error::new(format!(
                        "{function} is given `{}` twice",
                        self.parameters[index].name
                    )),
                    argument.position,
                );
            }
            named |= argument.name.is_some();
            given[index] = Some(argument);
        }

        // Fill in the defaults, and convert each value to its parameter's type.
        let mut arguments = Vec::new();
        for (parameter, given) in self.parameters.iter().zip(given) {
            let (value, position) = match (given, &parameter.default) {
                (Some(argument), _) => (argument.value, argument.position),
                (None, Some(default)) => (Value::Scalar(default.clone()), call.name.position),
                (None, None) => {
                    return refuse(
                        Error::new(format!(
                            "{function} needs the argument `{}`",
                            parameter.name
                        )),
                        call.name.position,
                    );
                }
            };
            match parameter.accept(value) {
                Ok(value) => arguments.push(Argument {
                    name: Some(parameter.name.clone()),
                    value,
                    position,
                }),
                Err(error) => {
                    return refuse(
                        error.within(format_args!("argument `{}` of {function}", parameter.name)),
                        position,
                    );
                }
            }
        }
        Ok(Arguments {
            function: function.clone(),
            arguments,
        })
    }
}

impl Parameter {
    /// Its type as SQL writes it, which may be `TABLE`.
    pub fn type_sql(&self) -> String {
        self.data_type.as_ref().map_or("TABLE".into(), type_name)
    }

    /// Its default as a signature shows it, if it has one.
    pub fn default_sql(&self) -> Option<String> {
        Some(match self.default.as_ref()? {
            default if default.is_null() => "NULL".into(),
            default if is_text(&default.data_type()) => format!("'{default}'"),
            default => default.to_string(),
        })
    }

    /// Converts `value` to the declared type, or fails if that would change it.
    pub fn accept(&self, value: Value) -> Result<Value> {
        match (&self.data_type, value) {
            (None, table @ Value::Table(_)) => Ok(table),
            (None, Value::Scalar(_)) => Err(Error::new("expected TABLE(name) or TABLE(query)")),
            (Some(data_type), Value::Table(_)) => Err(Error::new(format!(
                "expected {}, not a table",
                type_name(data_type)
            ))),
            (Some(data_type), Value::Scalar(value)) => Ok(Value::Scalar(
                ScalarValue::try_from_array(&exactly(&value.to_array()?, data_type)?, 0)?,
            )),
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}({})",
            self.name,
            self.parameters
                .iter()
                .map(Parameter::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        )
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.name, self.type_sql())?;
        self.default_sql()
            .map_or(Ok(()), |default| write!(f, " DEFAULT {default}"))
    }
}

#[cfg(test)]
mod tests {
    use tarn_common::Name;

    use super::*;

    /// Binds a call of `f(k INT, seed BIGINT DEFAULT 7)`.
    fn bind(given: &[(Option<&str>, f64)]) -> Result<Arguments> {
        let argument = |&(name, value): &(Option<&str>, f64)| Argument {
            name: name.map(Into::into),
            value: Value::Scalar(value.into()),
            position: None,
        };
        let signature = Signature::new("f").required("k", DataType::Int32).optional(
            "seed",
            DataType::Int64,
            7_i64,
        );
        signature.bind(Call {
            name: Name::new(["f"]),
            arguments: given.iter().map(argument).collect(),
        })
    }

    #[test]
    fn a_name_matches_in_any_case_and_a_default_fills_the_rest() {
        let arguments = bind(&[(Some("K"), 3.0)]).unwrap();
        assert_eq!(arguments.integer("k").unwrap(), 3);
        assert_eq!(arguments.integer("seed").unwrap(), 7);
    }

    #[test]
    fn a_parameter_is_given_once_and_exactly() {
        let refusal = |given| bind(given).err().unwrap().message().to_owned();
        assert_eq!(
            refusal(&[(None, 3.0), (Some("k"), 4.0)]),
            "f is given `k` twice"
        );
        assert_eq!(refusal(&[(Some("seed"), 1.0)]), "f needs the argument `k`");
        assert!(refusal(&[(None, 2.5)]).starts_with("argument `k` of f"));
    }
}
