//! Plans calls of table functions. A function in the catalog hides a built-in one of the same name.

use datafusion::arrow::datatypes::Field;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_catalog::{Kind, Object};
use tarn_common::convert::{check_fits, exactly_expr};
use tarn_common::{Name, Result, column_index, did_you_mean};
use tarn_dialect::planner::{Call, plan_constant};
use tarn_dialect::syntax::parse_expr;
use tarn_tables::ColumnSpec;
use tarn_udtf::function::Parameter;
use tarn_udtf::{PythonFunction, Signature, plan_call};

use super::file_functions::{text_options, text_signatures};
use super::relations::file_rows;
use super::resolver::{Need, Resolver};
use super::score_batch::{score_batch, score_batch_signature};
use crate::warehouse::{FunctionDefinition, Language, definition, full_name, kind_and_name};

/// A catalog function's parameters, with their defaults evaluated.
pub fn signature_of(
    state: &SessionState,
    name: &Name,
    function: &FunctionDefinition,
) -> Result<Signature> {
    let parameters = function.parameters.iter().map(|parameter| {
        // A table parameter has no data type.
        let data_type = if parameter.is_table() {
            None
        } else {
            Some(parameter.arrow_type()?)
        };
        let default = match parameter.default.as_deref() {
            Some(default) => Some(plan_constant(state, parse_expr(default)?)?),
            None => None,
        };
        Ok(Parameter {
            name: parameter.name.clone(),
            data_type,
            default,
        })
    });
    Ok(Signature {
        name: name.to_string(),
        parameters: parameters.collect::<Result<_>>()?,
    })
}

/// Plans a call of a catalog function or, if there is none of that name, of a built-in one.
pub async fn call_rows(names: &Resolver<'_>, call: Call) -> Result<LogicalPlan> {
    match names.look_up(Kind::Function, &call.name, Need::Use)? {
        Some(object) => call_stored(names, &object, call).await,
        None => call_built_in(names, call).await,
    }
}

/// The signatures of all table functions that are in no catalog, sorted by name.
pub fn built_in_signatures(names: &Resolver<'_>) -> Vec<Signature> {
    let readers = text_signatures().map(|(signature, _)| signature);
    let mut all: Vec<_> = names
        .context
        .warehouse()
        .functions
        .signatures()
        .chain(tarn_feature_sql::signatures())
        .chain([score_batch_signature()])
        .chain(readers)
        .collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

/// Plans a call of a function that is registered with the engine, of `score_batch`, of a feature
/// function or of a file reader, tried in that order.
async fn call_built_in(names: &Resolver<'_>, call: Call) -> Result<LogicalPlan> {
    if let Some(function) = names.context.warehouse().functions.get(&call.name) {
        return plan_call(call, function);
    }
    if call.name.key() == "score_batch" {
        return score_batch(names, call).await;
    }
    if let Some(plan) = tarn_feature_sql::plan_feature_call(names, &call).await? {
        return Ok(plan);
    }
    if let Some((signature, format)) = text_signatures()
        .into_iter()
        .find(|(signature, _)| signature.name == call.name.key())
    {
        let arguments = signature.bind(call)?;
        return file_rows(
            names,
            arguments.text("path")?,
            Some(format),
            text_options(&arguments, format)?,
        )
        .await;
    }

    // No function has the name. Suggest a similar built-in one, or else one from the catalog.
    let signatures = built_in_signatures(names);
    let known_names = signatures.iter().map(|signature| &signature.name);
    let suggestion = did_you_mean(&call.name.to_string(), known_names);
    Err(match suggestion {
        Some(help) => call
            .name
            .error(format!("function {} does not exist", call.name))
            .with_help([help]),
        None => names.missing(Kind::Function, &call.name),
    })
}

/// Plans a call of a catalog function. Arguments are matched to the handler's parameters by name,
/// and so are the handler's columns to the declared ones.
async fn call_stored(names: &Resolver<'_>, object: &Object, call: Call) -> Result<LogicalPlan> {
    let function: FunctionDefinition = definition(object)?;
    let signature = signature_of(&names.context.defaults, &full_name(object), &function)?;
    if function.language == Language::Python {
        let returns = function
            .returns
            .iter()
            .map(ColumnSpec::field)
            .collect::<Result<_>>()?;
        return plan_call(
            call,
            &PythonFunction {
                signature,
                returns,
                handler: function.handler,
                code: function.body.unwrap_or_default(),
            },
        );
    }

    // A Rust handler is a built-in function. The program that created the catalog function may have
    // registered one that this program has not.
    let handler = Name {
        position: call.name.position,
        ..Name::new([&function.handler])
    };
    if built_in_signatures(names)
        .iter()
        .all(|signature| Name::new([&signature.name]) != handler)
    {
        return Err(handler.error(format!(
            "{} needs the handler '{}', which this program has not registered",
            kind_and_name(object),
            function.handler
        )));
    }

    // Call the handler, and convert its columns to the declared types.
    let arguments = signature.bind(call)?;
    let rows = call_built_in(names, arguments.pass_to(handler)).await?;
    let schema = rows.schema();
    let columns = function.returns.iter().map(|column| {
        let index = column_index(schema.as_arrow(), &column.name)?;
        let declared: Field = column.field()?;
        check_fits(schema.field(index).data_type(), &declared)?;
        Ok(exactly_expr(Expr::from(schema.qualified_field(index)), &declared).alias(&column.name))
    });
    let columns = columns.collect::<Result<Vec<_>>>().map_err(|error| {
        error.within(format_args!(
            "the result of {} is not as declared",
            kind_and_name(object)
        ))
    })?;
    Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
}
