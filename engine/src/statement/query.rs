//! Queries, and `EXPLAIN`.

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{ExplainStatement, Statement as Stock};
use datafusion::sql::sqlparser::ast;
use tarn_common::{Error, Outcome, Position, Result};
use tarn_dialect::planner::plan_statement;
use tarn_dialect::syntax::{HelpTopic, Parser};

use super::kind::Allowed;
use super::stock::StockStatement;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;

pub struct QueryStatement(pub StockStatement);

impl Statement for QueryStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "SELECT",
            &[
                "[WITH name AS (query), ...] SELECT expression, ...",
                "  FROM {table | 'path' | function(...) | (query)}",
                "  [WHERE ...] [GROUP BY ...] [HAVING ...] [QUALIFY ...] [ORDER BY ...]",
                "  [LIMIT n]",
            ],
            &[
                "SELECT customer, sum(amount) AS total FROM orders GROUP BY customer",
                "  ORDER BY total DESC;",
            ],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(
            StockStatement::parse_after(parser, &["SELECT", "WITH", "VALUES", "FROM", "EXPLAIN"])?
                .map(Self),
        )
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let plan = match self.0.syntax {
            Stock::Statement(statement) => match *statement {
                ast::Statement::Query(query) => names.query(query).await?,
                _ => return Err(self.0.unsupported),
            },
            Stock::Explain(statement) => explain(names, statement).await?,
            _ => return Err(self.0.unsupported),
        };
        Ok(Outcome::Query(Box::new(plan)))
    }
}

/// Plans an `EXPLAIN`, which is allowed only of a query that writes nothing.
async fn explain(names: &Resolver<'_>, statement: ExplainStatement) -> Result<LogicalPlan> {
    let refusal = || Error::new("only a query can be explained");
    let is_query = match &*statement.statement {
        Stock::Statement(inner) => matches!(**inner, ast::Statement::Query(_)),
        _ => false,
    };
    if !is_query {
        return Err(refusal().at(Position::START));
    }

    // A query can hide a write, as in `SELECT ... INTO`, which EXPLAIN ANALYZE would run.
    let plan = plan_statement(&names.context.state, names, Stock::Explain(statement)).await?;
    if plan
        .inputs()
        .iter()
        .any(|input| matches!(input, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)))
    {
        return Err(refusal());
    }
    Ok(plan)
}
