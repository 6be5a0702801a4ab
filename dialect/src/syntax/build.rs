//! Syntax that Tarn makes itself, as trees and never as text.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Query, SetExpr, TableAlias, TableFactor, Value,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

/// The query `SELECT * FROM relation`.
pub fn select_all(relation: TableFactor) -> Result<Box<Query>, ParserError> {
    let mut query = Parser::new(&GenericDialect)
        .try_with_sql("SELECT * FROM relation")?
        .parse_query()?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.from[0].relation = relation;
    }
    Ok(query)
}

/// The table called `name`, as a relation.
pub fn table(name: ObjectName) -> TableFactor {
    TableFactor::Table {
        name,
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// The query that is only `body`.
pub(crate) fn query_of(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

/// `(query) AS name`
pub(crate) fn derived(query: Query, name: Option<Ident>) -> TableFactor {
    TableFactor::Derived {
        lateral: false,
        subquery: Box::new(query),
        alias: name.map(table_alias),
        sample: None,
    }
}

/// `AS name`
pub fn table_alias(name: Ident) -> TableAlias {
    TableAlias {
        explicit: true,
        name,
        columns: Vec::new(),
        at: None,
    }
}

/// `left AND right`
pub fn both(left: Expr, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    }
}

/// `value` as the operand of an operator that no statement can hold. DataFusion asks its extensions
/// about every operator, and so one of them gets to see `value` once it is planned.
pub(crate) fn marked(value: Expr, mark: &str) -> Expr {
    Expr::BinaryOp {
        left: Box::new(value),
        op: BinaryOperator::Custom(mark.into()),
        right: Box::new(Expr::value(Value::Null)),
    }
}

/// A call of the scalar function `name`.
pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments
        .into_iter()
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .collect();
    Expr::Function(function(
        Ident::new(name),
        FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: vec![],
        }),
    ))
}

/// `CASE WHEN condition THEN result ELSE otherwise END`
pub(crate) fn if_else(condition: Expr, result: Expr, otherwise: Expr) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen { condition, result }],
        else_result: Some(Box::new(otherwise)),
    }
}

/// `value`, in a call that also has `other` planned and so gets another name.
pub(crate) fn first_of(value: Expr, other: Expr) -> Expr {
    call("#first", [value, other])
}

/// The name of the function that `call` calls, in lower case and without quotes.
pub(crate) fn function_name(call: &Function) -> String {
    let name = call.name.0.last().and_then(|part| part.as_ident());
    name.map_or_else(String::new, |name| name.value.to_lowercase())
}

/// A call of `name` with no `FILTER`, `OVER` or other clause.
pub(super) fn function(name: Ident, args: FunctionArguments) -> Function {
    Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    }
}

/// `text` as a string literal, for SQL that is shown.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// An integer literal.
pub fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}
