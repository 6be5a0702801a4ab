//! `SET`, `RESET` and the settings that `SHOW` lists.

use datafusion::common::config::ExtensionOptions;
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as Stock;
use tarn_common::settings::Settings;
use tarn_common::{Error, Name, Outcome, Result, same_name, text_column};
use tarn_dialect::planner::plan_statement;
use tarn_dialect::syntax::{HelpTopic, Parser};

use super::kind::Allowed;
use super::stock::StockStatement;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::warehouse::Context;

/// The prefixes of the settings that cannot be set, each with help on what to do instead.
const FIXED: [(&str, &str); 3] = [
    (
        "datafusion.execution.time_zone",
        "times are in UTC; AT TIME ZONE converts one",
    ),
    ("datafusion.catalog.", "USE changes the catalog and schema"),
    (
        "datafusion.runtime.",
        "--memory-limit sets the memory limit",
    ),
];

/// The prefixes of the settings that any user may change. The rest are for the admin.
const HARMLESS: [&str; 3] = [
    "datafusion.explain.",
    "datafusion.sql_parser.default_null_ordering",
    "datafusion.sql_parser.parse_float_as_decimal",
];

pub struct Setting(StockStatement);

impl Statement for Setting {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "SET, RESET",
            &[
                "SET setting = value",
                "RESET setting",
                "SHOW {ALL | setting}",
            ],
            &["RESET datafusion.explain.format;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(StockStatement::parse_after(parser, &["SET", "RESET"])?.map(Self))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        set(names, self.0.syntax).await
    }
}

/// Runs a `SET` or a `RESET`, which lasts for the rest of the session.
async fn set(names: &Resolver<'_>, statement: Stock) -> Result<Outcome> {
    let context = names.context;
    let mut plan = plan_statement(&context.state, names, statement).await?;
    let (verb, name) = match &plan {
        LogicalPlan::Statement(logical::Statement::SetVariable(set)) => {
            ("set", set.variable.clone())
        }
        LogicalPlan::Statement(logical::Statement::ResetVariable(reset)) => {
            ("reset", reset.variable.clone())
        }
        _ => return Err(Error::new("only SET name = value is supported")),
    };
    if !HARMLESS.iter().any(|start| name.starts_with(start)) {
        names.rights().require_admin(&format!("set {name}"))?;
    }
    if let Some((_, instead)) = FIXED.iter().find(|(prefix, _)| name.starts_with(prefix)) {
        return Err(Error::new(format!("{name} cannot be set")).with_help([*instead]));
    }

    // DataFusion resets only its own settings.
    let mut defaults = Settings::default().entries().into_iter();
    if let Some(default) = defaults.find(|entry| verb == "reset" && entry.key == name) {
        plan = LogicalPlan::Statement(logical::Statement::SetVariable(logical::SetVariable {
            variable: default.key,
            value: default.value.unwrap_or_default(),
        }));
    }

    // Let DataFusion apply the setting to a copy of the state, which the session then keeps.
    let changed = SessionContext::new_with_state((*context.state).clone());
    changed.execute_logical_plan(plan).await?;
    context.session.local().state = Some(changed.state());
    Ok(Outcome::Done(format!("{verb} {name}")))
}

/// Lists the setting called `name`, or else all of them.
pub fn show(context: &Context, name: Option<&Name>) -> Result<Outcome> {
    let mut entries = context.state.config_options().entries();
    entries.retain(|entry| name.is_none_or(|name| same_name(&entry.key, &name.parts.join("."))));
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    if let Some(name) = name.filter(|_| entries.is_empty()) {
        return Err(name
            .error(format!("there is no setting {name}"))
            .with_help(["SHOW ALL lists them"]));
    }
    Outcome::rows([
        ("name", text_column(&entries, |entry| entry.key.clone())),
        ("value", text_column(&entries, |entry| entry.value.clone())),
    ])
}
