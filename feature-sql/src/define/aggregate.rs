//! The aggregates that a feature can take, and their types.

use std::fmt;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Name, Result, did_you_mean, same_name, type_name};
use tarn_dialect::syntax::Parser;

/// The most values that an array aggregate keeps.
const MAX_ITEMS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregate {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    StddevPop,
    StddevSamp,
    VarPop,
    VarSamp,
    First { ignore_nulls: bool },
    Last { ignore_nulls: bool },
    FirstN(usize),
    LastN(usize),
    FirstDistinct(usize),
    LastDistinct(usize),
    ApproxCountDistinct,
    ApproxPercentile(f64),
}

impl Aggregate {
    const ALL: [Self; 17] = [
        Self::Count,
        Self::Sum,
        Self::Avg,
        Self::Min,
        Self::Max,
        Self::StddevPop,
        Self::StddevSamp,
        Self::VarPop,
        Self::VarSamp,
        Self::First { ignore_nulls: false },
        Self::Last { ignore_nulls: false },
        Self::FirstN(0),
        Self::LastN(0),
        Self::FirstDistinct(0),
        Self::LastDistinct(0),
        Self::ApproxCountDistinct,
        Self::ApproxPercentile(0.0),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Min => "min",
            Self::Max => "max",
            Self::StddevPop => "stddev_pop",
            Self::StddevSamp => "stddev_samp",
            Self::VarPop => "var_pop",
            Self::VarSamp => "var_samp",
            Self::First { .. } => "first",
            Self::Last { .. } => "last",
            Self::FirstN(_) => "first_n",
            Self::LastN(_) => "last_n",
            Self::FirstDistinct(_) => "first_distinct",
            Self::LastDistinct(_) => "last_distinct",
            Self::ApproxCountDistinct => "approx_count_distinct",
            Self::ApproxPercentile(_) => "approx_percentile",
        }
    }

    /// The aggregate called `name`, before [`Self::parse_parameter`].
    pub fn named(name: &Name) -> Result<Self> {
        let names = Self::ALL.map(Self::name);
        Self::ALL.into_iter().find(|aggregate| same_name(aggregate.name(), name.base())).ok_or_else(|| {
            let help =
                did_you_mean(name.base(), names).unwrap_or_else(|| format!("the aggregates are {}", names.join(", ")));
            name.error(format!("a feature cannot take the aggregate {name}")).with_help([help])
        })
    }

    /// Reads what follows the input inside the parentheses.
    pub fn parse_parameter(&mut self, parser: &mut Parser) -> Result<()> {
        let name = self.name();
        let mut number = |what: &str| {
            let comma = parser.sql().consume_token(&datafusion::sql::sqlparser::tokenizer::Token::Comma);
            let error = parser.expected(&format!("{what} as the second argument of {name}"));
            (parser.sql().next_token().to_string().parse::<f64>().ok().filter(|_| comma), error)
        };
        match self {
            Self::FirstN(n) | Self::LastN(n) | Self::FirstDistinct(n) | Self::LastDistinct(n) => {
                let (count, error) = number(&format!("a count from 1 to the limit of {MAX_ITEMS}"));
                *n = count
                    .filter(|count| count.fract() == 0.0 && (1.0..=MAX_ITEMS as f64).contains(count))
                    .ok_or(error)? as usize;
            }
            Self::ApproxPercentile(p) => {
                let (fraction, error) = number("a fraction from 0 to 1");
                *p = fraction.filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or(error)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads `IGNORE NULLS` or `RESPECT NULLS`, where that is a choice.
    pub fn parse_null_treatment(&mut self, parser: &mut Parser) {
        if let Self::First { ignore_nulls } | Self::Last { ignore_nulls } = self
            && !parser.take("RESPECT NULLS")
        {
            *ignore_nulls |= parser.take("IGNORE NULLS");
        }
    }

    pub fn keeps_nulls(self) -> bool {
        matches!(self, Self::First { ignore_nulls: false } | Self::Last { ignore_nulls: false })
    }

    pub fn gives_array(self) -> bool {
        matches!(self, Self::FirstN(_) | Self::LastN(_) | Self::FirstDistinct(_) | Self::LastDistinct(_))
    }

    /// Whether rows with the same time have to be put in order.
    pub fn needs_order(self) -> bool {
        self.gives_array() || matches!(self, Self::First { .. } | Self::Last { .. })
    }

    pub fn result_type(self, input: &DataType) -> Result<DataType> {
        use DataType::{Decimal32, Decimal64, Decimal128, Decimal256, Float64, Int64};
        let refuse = |what: &str| Err(Error::new(format!("{} takes {what}, not {}", self.name(), type_name(input))));
        Ok(match (self, input) {
            (Self::Count, _) => Int64,
            (Self::First { .. } | Self::Last { .. }, _) => input.clone(),
            (Self::FirstN(_) | Self::LastN(_), _) => DataType::new_list(input.clone(), true),
            (Self::Min | Self::Max | Self::ApproxPercentile(_), _) if input.is_nested() => return refuse("a scalar"),
            (Self::Min | Self::Max | Self::ApproxPercentile(_), _) => input.clone(),
            (Self::ApproxCountDistinct, _) => Int64,
            (Self::FirstDistinct(_) | Self::LastDistinct(_), _) => DataType::new_list(input.clone(), true),
            (_, Decimal256(..)) => return refuse("decimals of at most 38 digits"),
            _ if !input.is_numeric() => return refuse("a number"),
            (Self::Sum, Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale)) => Decimal128(38, *scale),
            (Self::Sum, _) if input.is_integer() => Int64,
            _ => Float64,
        })
    }

    /// The value of a window that holds no row.
    pub fn of_nothing(self, result_type: &DataType) -> Result<ScalarValue> {
        Ok(match result_type {
            _ if matches!(self, Self::Count | Self::ApproxCountDistinct) => ScalarValue::Int64(Some(0)),
            DataType::List(item) if self.gives_array() => {
                ScalarValue::List(ScalarValue::new_list_nullable(&[], item.data_type()))
            }
            _ => ScalarValue::try_from(result_type)?,
        })
    }

    /// The call as SQL.
    pub fn applied_to(self, input: impl fmt::Display) -> String {
        let name = self.name();
        match self {
            Self::FirstN(n) | Self::LastN(n) | Self::FirstDistinct(n) | Self::LastDistinct(n) => {
                format!("{name}({input}, {n})")
            }
            Self::ApproxPercentile(fraction) => format!("{name}({input}, {fraction})"),
            Self::First { ignore_nulls: true } | Self::Last { ignore_nulls: true } => {
                format!("{name}({input}) IGNORE NULLS")
            }
            _ => format!("{name}({input})"),
        }
    }
}
