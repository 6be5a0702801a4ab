//! The `USING` clause of `CREATE MODEL`: how each kind of model is trained or imported.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::collect;
use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::threads::on_thread;
use tarn_common::{Error, Name, Result};
use tarn_dialect::planner::{Argument, Names, Value, plan_constant};
use tarn_dialect::syntax::Parser;
use tarn_feature_sql::{Feature, scoring_set, value_type};
use tarn_tables::Location;
use tarn_udtf::{FitKMeans, MlflowModel, plan_call};

use crate::models::{MANIFEST, copy_folder, unpack};
use crate::resolve::{Resolver, call_on};
use crate::warehouse::Method;

/// The `USING` clause of `CREATE MODEL`: train with k-means, or import an MLflow model.
pub enum Recipe {
    KMeans {
        function: Name,
        arguments: Vec<(Name, Expr)>,
        labels: Box<Query>,
    },
    Mlflow(MlflowSource),
}

/// Where the files of an MLflow model come from.
pub enum MlflowSource {
    Folder(String),
    Table(Name),
}

impl Recipe {
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        parser.expect("USING")?;
        if parser.take("mlflow") {
            return parser.parenthesized(|parser| {
                let origin = if parser.take("TABLE") {
                    MlflowSource::Table(parser.parenthesized(Parser::name)?)
                } else {
                    MlflowSource::Folder(parser.string()?)
                };
                Ok(Self::Mlflow(origin))
            });
        }
        if !parser.sees(0, "k_means") {
            return Err(parser.expected("k_means or mlflow"));
        }
        let argument = |parser: &mut Parser| {
            let name = parser.identifier()?;
            parser.sql().expect_token(&Token::RArrow)?;
            Ok((name, parser.expr()?))
        };
        let function = parser.name()?;
        let arguments = parser.parenthesized(|parser| {
            if *parser.peek(0) == Token::RParen {
                Ok(Vec::new())
            } else {
                parser.separated(argument)
            }
        })?;
        parser.expect("AS").map_err(|error| {
            error.with_help(["k_means learns from the features of a query's rows"])
        })?;
        Ok(Self::KMeans {
            function,
            arguments,
            labels: parser.query()?,
        })
    }

    /// Makes the model. Returns what to store of it, and the type of its predictions.
    pub async fn build(
        self,
        names: &Resolver<'_>,
        features: Vec<Feature>,
    ) -> Result<(Method, DataType)> {
        Ok(match self {
            Self::KMeans {
                function,
                arguments,
                labels,
            } => (
                fit(names, features, &function, arguments, labels).await?,
                DataType::Int32,
            ),
            Self::Mlflow(origin) => import(names, &features, origin).await?,
        })
    }
}

/// Runs `plan`, and collects its rows.
async fn rows_of(names: &Resolver<'_>, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
    Ok(collect(
        names.context.state.create_physical_plan(plan).await?,
        names.context.state.task_ctx(),
    )
    .await?)
}

/// Trains k-means on the values that `features` have for the rows of `labels`.
async fn fit(
    names: &Resolver<'_>,
    features: Vec<Feature>,
    function: &Name,
    arguments: Vec<(Name, Expr)>,
    labels: Box<Query>,
) -> Result<Method> {
    // The columns to cluster are the features. The user's arguments follow.
    let columns: Vec<ScalarValue> = features
        .iter()
        .map(|feature| feature.name.base().into())
        .collect();
    let mut bound = vec![Argument {
        name: None,
        value: Value::Scalar(ScalarValue::List(ScalarValue::new_list_nullable(
            &columns,
            &DataType::Utf8,
        ))),
        position: None,
    }];
    for (name, value) in arguments {
        bound.push(Argument {
            name: Some(name.base().into()),
            value: Value::Scalar(plan_constant(&names.context.state, value)?),
            position: name.position,
        });
    }

    // Strip the table qualifiers from the labels' columns, and join the features to them.
    let labels = names.query(labels).await?;
    let unqualified = labels
        .schema()
        .columns()
        .into_iter()
        .map(|column| logical::Expr::Column(column.clone()).alias(column.name));
    let labels = LogicalPlanBuilder::from(labels.clone())
        .project(unqualified.collect::<Vec<_>>())?
        .build()?;
    let rows = scoring_set(names, labels, features, None).await?;

    // The function returns the fitted model as one JSON value.
    let fitted = rows_of(
        names,
        &plan_call(call_on(function, rows, bound), &FitKMeans)?,
    )
    .await?;
    let json = fitted
        .iter()
        .find_map(|batch| batch.column(0).as_string::<i32>().iter().next()?);
    let json = json.ok_or_else(|| Error::new("the query gives no row to learn from"))?;
    serde_json::from_str(json)
        .map(Method::KMeans)
        .map_err(|_| Error::new("the features are too large to cluster"))
}

/// Copies a model into the warehouse, and loads it once to learn what it returns.
async fn import(
    names: &Resolver<'_>,
    features: &[Feature],
    origin: MlflowSource,
) -> Result<(Method, DataType)> {
    names.rights().require_python()?;
    let folder = uuid::Uuid::new_v4().simple().to_string();
    let target = names.context.warehouse().model_folder(&folder);
    names
        .context
        .folders
        .claim(&Location::Local(target.clone()))?;
    let no_manifest = || {
        Error::new(format!(
            "an MLflow model is a folder on this machine with a file {MANIFEST} in it"
        ))
    };

    // The files come from a local folder, or from the rows of a table.
    let (from, rows) = match origin {
        MlflowSource::Folder(path) => {
            let source = names.locate(&path)?.to_path();
            if !source.join(MANIFEST).is_file() {
                return Err(no_manifest());
            }
            (Some(source), Vec::new())
        }
        MlflowSource::Table(table) => (None, rows_of(names, &names.table(&table).await?).await?),
    };
    let mut fields = Vec::new();
    for feature in features {
        fields.push(Field::new(
            feature.name.base(),
            value_type(names, feature).await?,
            true,
        ));
    }

    // Copy the files, and predict on no rows. If the statement is cancelled, `alive` is dropped,
    // which tells the thread to stop.
    let alive = Arc::new(());
    let waiting = Arc::downgrade(&alive);
    let returns = on_thread(move || {
        if let Some(from) = &from {
            copy_folder(from, &target, 0)?;
        }
        for batch in &rows {
            unpack(batch, &target)?;
        }
        if !target.join(MANIFEST).is_file() {
            return Err(no_manifest());
        }
        MlflowModel::at(target).predict(
            &RecordBatch::new_empty(Arc::new(Schema::new(fields))),
            &|| waiting.strong_count() == 0,
        )
    });
    Ok((
        Method::Mlflow { folder },
        returns.await?.data_type().clone(),
    ))
}
