import { SQLDialect } from "@codemirror/lang-sql";

const KEYWORDS = `all alter analyze and as asc between by cascade case cast catalog catalogs check column columns comment
  copy create cron cross day days default delay delete desc describe detail distinct div drop else end endpoint endpoints
  entity every except exclude execute exists explain external feature features filter first for from full function
  functions grant grants group handler having history hour hours if ignore ilike in inner insert intersect interval into
  is join language last latest left like limit location matched materialization materializations materialize merge
  minute minutes model models not nulls of offline offset on online operators optimize or order outer over overwrite
  partition partitioned pause python qualify recursive refresh register replace request resume returns revoke right
  rolling rows runs rust schema schemas second seconds select set show single sliding store stored stream streaming
  streams table tables temp then timeseries to token trigger truncate tumbling unbounded union update use user using
  vacuum values version view views week weeks when where window with`;

export const dialect = SQLDialect.define({
  keywords: KEYWORDS.replace(/\s+/g, " "),
  types:
    "array bigint binary boolean date decimal double float int long map smallint string struct timestamp timestamptz tinyint",
  identifierQuotes: '"`',
  doubleDollarQuotedStrings: true,
});

export const keywords = KEYWORDS.toUpperCase().split(/\s+/);

const RESERVED = new Set([
  ...KEYWORDS.split(/\s+/),
  ..."top null true false lateral natural fetch array current_date current_time current_timestamp current_user".split(
    " ",
  ),
]);

/** Whether a name can be typed without quotes. */
export const isBare = (name: string) => /^[A-Za-z_]\w*$/.test(name) && !RESERVED.has(name.toLowerCase());
