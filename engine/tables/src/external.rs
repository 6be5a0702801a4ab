//! Files that are read where they are, in whatever format they have.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use serde::{Deserialize, Serialize};
use tarn_common::convert::{check_fits, exactly_expr, is_text};
use tarn_common::{Error, Name, Result, column_index};

use crate::delta::table_provider;
use crate::files::{Format, Listing, ParquetTable, arrow_table, decode_intervals};
use crate::floats::NanSafe;
use crate::text::{TextOptions, TextTable};
use crate::{Delta, Location};

/// Some files, and how to read them. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Files {
    /// A file, a folder or a pattern.
    pub location: Location,
    /// `None` means that the format is inferred from the files' names.
    pub format: Option<Format>,
    /// For CSV and JSON.
    #[serde(default)]
    pub options: TextOptions,
}

impl Files {
    /// Plans a scan of the files as a table called `name`. If columns are `declared`, the plan has
    /// only those, converted to their declared types.
    pub async fn scan(
        &self,
        state: &Arc<SessionState>,
        name: &Name,
        declared: Option<&Schema>,
    ) -> Result<LogicalPlan> {
        let provider = self.provider(state, declared).await?;
        let rows = LogicalPlanBuilder::scan(
            TableReference::bare(name.parts.join(".")),
            provider_as_source(provider),
            None,
        )?;
        let rows = decode_intervals(rows)?;
        let Some(declared) = declared else {
            return Ok(rows.build()?);
        };

        let found = Arc::clone(rows.schema());
        let indices: Vec<_> = declared
            .fields()
            .iter()
            .map(|field| column_index(found.as_arrow(), field.name()))
            .collect();

        // If the files have none of the declared names, and as many columns, match by position.
        let by_position =
            indices.iter().all(Result::is_err) && found.fields().len() == indices.len();
        let columns = indices.into_iter().zip(declared.fields()).enumerate().map(
            |(position, (index, field))| {
                let index = if by_position {
                    position
                } else {
                    index.map_err(|error| error.within(&self.location))?
                };
                let value = Expr::from(found.qualified_field(index));
                let found_type = found.field(index).data_type();
                let value = match check_fits(found_type, field) {
                    Ok(()) => value,
                    Err(_) if is_text(found_type) => cast(value, field.data_type().clone()),
                    Err(error) => return Err(error),
                };
                Ok(exactly_expr(value, field).alias(field.name()))
            },
        );
        Ok(rows
            .project(columns.collect::<Result<Vec<_>>>()?)?
            .build()?)
    }

    /// Opens the files with the reader for their format.
    async fn provider(
        &self,
        state: &Arc<SessionState>,
        declared: Option<&Schema>,
    ) -> Result<Arc<dyn TableProvider>> {
        match self.format {
            None | Some(Format::Delta)
                if self.format.is_some() || Delta::is_at(&self.location).await? =>
            {
                return table_provider(&Delta::open(&self.location, None).await?).await;
            }
            Some(format) if Delta::is_at(&self.location).await? => {
                return Err(Error::new(format!(
                    "{} is a Delta table, whose {} files include deleted rows",
                    self.location,
                    format.as_str()
                ))
                .with_help(["read it as DELTA"]));
            }
            _ => {}
        }
        let listing = Listing::of(&self.location, self.format).await?;
        Ok(match listing.format {
            Format::Csv | Format::Json => {
                Arc::new(TextTable::open(state, listing, &self.options, declared).await?)
            }
            Format::Arrow => arrow_table(listing).await?,
            _ => Arc::new(NanSafe {
                table: Arc::new(ParquetTable::open(state, &self.location, listing).await?),
                origin: (),
            }),
        })
    }
}
