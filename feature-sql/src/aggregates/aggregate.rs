//! An aggregate as a definition has it: a function of the list, and its parameter.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};
use tarn_common::{Name, Result, did_you_mean, same_name};
use tarn_dialect::syntax::Parser;

use super::evaluator::Evaluator;
use super::function::{AggregateCall, AggregateFunction, AggregateParameter};
use super::functions::{self, FUNCTIONS};

/// The most values that an array aggregate keeps.
const MAX_ITEMS: usize = 10_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "StoredAggregate", try_from = "StoredAggregate")]
pub struct Aggregate {
    pub function: &'static dyn AggregateFunction,
    pub parameter: Option<AggregateParameter>,
}

impl Aggregate {
    /// What `LATEST(x)` stands for.
    pub const LATEST: Self = Self {
        function: &functions::LAST,
        parameter: Some(AggregateParameter::Nulls {
            ignore_nulls: false,
        }),
    };
    pub const MIN: Self = Self {
        function: &functions::MIN,
        parameter: None,
    };
    pub const MAX: Self = Self {
        function: &functions::MAX,
        parameter: None,
    };

    /// The names of all aggregates.
    pub fn names() -> Vec<&'static str> {
        FUNCTIONS.iter().map(|function| function.name()).collect()
    }

    /// The aggregate called `name`, before [`Self::parse_parameter`].
    pub fn named(name: &Name) -> Result<Self> {
        let Some(&function) = FUNCTIONS
            .iter()
            .find(|function| same_name(function.name(), name.base()))
        else {
            let names = Self::names();
            let help = did_you_mean(name.base(), &names)
                .unwrap_or_else(|| format!("the aggregates are {}", names.join(", ")));
            return Err(name
                .error(format!("a feature cannot take the aggregate {name}"))
                .with_help([help]));
        };
        Ok(Self {
            function,
            parameter: function.parameter(),
        })
    }

    pub fn name(self) -> &'static str {
        self.function.name()
    }

    /// Reads what follows the input inside the parentheses.
    pub fn parse_parameter(&mut self, parser: &mut Parser) -> Result<()> {
        let name = self.name();
        let mut number = |expected: &str, is_valid: fn(&f64) -> bool| {
            let has_comma = parser.sql().consume_token(&Token::Comma);
            let error = parser.expected(&format!("{expected} as the second argument of {name}"));
            let number = parser.sql().next_token().to_string().parse::<f64>().ok();
            number
                .filter(|number| has_comma && is_valid(number))
                .ok_or(error)
        };
        match &mut self.parameter {
            Some(AggregateParameter::Count(count)) => {
                let is_valid =
                    |count: &f64| count.fract() == 0.0 && (1.0..=MAX_ITEMS as f64).contains(count);
                *count = number(
                    &format!("a count from 1 to the limit of {MAX_ITEMS}"),
                    is_valid,
                )? as usize;
            }
            Some(AggregateParameter::Fraction(fraction)) => {
                *fraction = number("a fraction from 0 to 1", |fraction| {
                    (0.0..=1.0).contains(fraction)
                })?;
            }
            Some(AggregateParameter::Nulls { .. }) | None => {}
        }
        Ok(())
    }

    /// Reads `IGNORE NULLS` or `RESPECT NULLS`, where that is a choice.
    pub fn parse_null_treatment(&mut self, parser: &mut Parser) {
        if let Some(AggregateParameter::Nulls { ignore_nulls }) = &mut self.parameter
            && !parser.take("RESPECT NULLS")
        {
            *ignore_nulls |= parser.take("IGNORE NULLS");
        }
    }

    /// Whether an event whose input is NULL counts.
    pub fn keeps_nulls(self) -> bool {
        self.parameter
            == Some(AggregateParameter::Nulls {
                ignore_nulls: false,
            })
    }

    /// What computes it over values of the type `input`, which is `Null` for `*`.
    pub fn evaluator(self, input: &DataType, result: &FieldRef) -> Result<Box<dyn Evaluator>> {
        self.function.evaluator(&AggregateCall {
            parameter: self.parameter,
            input,
            result,
        })
    }

    /// The call as SQL.
    pub fn applied_to(self, input: impl fmt::Display) -> String {
        let name = self.name();
        match self.parameter {
            Some(AggregateParameter::Count(count)) => format!("{name}({input}, {count})"),
            Some(AggregateParameter::Fraction(fraction)) => format!("{name}({input}, {fraction})"),
            Some(AggregateParameter::Nulls { ignore_nulls: true }) => {
                format!("{name}({input}) IGNORE NULLS")
            }
            Some(AggregateParameter::Nulls {
                ignore_nulls: false,
            })
            | None => format!("{name}({input})"),
        }
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.parameter == other.parameter
    }
}

impl fmt::Debug for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.applied_to("x"))
    }
}

/// `"sum"` or `{"last_n": 3}`. This JSON is part of the warehouse format.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredAggregate {
    Name(String),
    WithParameter(BTreeMap<String, AggregateParameter>),
}

impl From<Aggregate> for StoredAggregate {
    fn from(aggregate: Aggregate) -> Self {
        let name = aggregate.name().to_owned();
        match aggregate.parameter {
            Some(parameter) => Self::WithParameter([(name, parameter)].into()),
            None => Self::Name(name),
        }
    }
}

impl TryFrom<StoredAggregate> for Aggregate {
    type Error = String;

    fn try_from(stored: StoredAggregate) -> Result<Self, String> {
        let (name, parameter) = match stored {
            StoredAggregate::Name(name) => (name, None),
            StoredAggregate::WithParameter(mut entries) => {
                let (name, parameter) = entries.pop_first().ok_or("the aggregate has no name")?;
                (name, Some(parameter))
            }
        };
        let variant = |parameter: Option<AggregateParameter>| parameter.as_ref().map(discriminant);
        FUNCTIONS
            .iter()
            .find(|function| {
                function.name() == name && variant(function.parameter()) == variant(parameter)
            })
            .map(|&function| Self {
                function,
                parameter,
            })
            .ok_or_else(|| {
                format!("this version of Tarn has no aggregate `{name}` with such a parameter")
            })
    }
}
