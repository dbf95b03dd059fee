ALTER TABLE assets ADD COLUMN opening_price INTEGER NOT NULL DEFAULT 0;
ALTER TABLE assets ADD COLUMN mechanism TEXT NOT NULL DEFAULT 'amm';
ALTER TABLE attempt_rows ADD COLUMN model INTEGER;
ALTER TABLE attempt_rows ADD COLUMN reasoning_tokens INTEGER;

CREATE TABLE cash_flow_rows (
    step INTEGER, trader INTEGER, asset INTEGER, kind INTEGER, amount INTEGER
);
CREATE TABLE record_rows (step INTEGER, trader INTEGER, name TEXT, value);
CREATE TABLE post_read_rows (step INTEGER, reader INTEGER, author INTEGER, post_step INTEGER);
CREATE INDEX post_index ON event_rows (step, trader) WHERE kind = 'post';

CREATE VIEW cash_flows AS SELECT
    step, t.name AS trader, a.name AS asset,
    CASE kind WHEN 0 THEN 'interest' WHEN 1 THEN 'dividend' WHEN 2 THEN 'redemption' WHEN 3 THEN 'transfer' END AS kind,
    amount / 1e6 AS amount
FROM cash_flow_rows r CROSS JOIN traders t ON t.id = r.trader LEFT JOIN assets a ON a.id = r.asset;

CREATE VIEW records AS SELECT step, t.name AS trader, r.name, value
FROM record_rows r CROSS JOIN traders t ON t.id = r.trader;

CREATE VIEW post_reads AS SELECT
    step, t.name AS reader, a.name AS author, post_step,
    (SELECT json_extract(detail, '$.text') FROM event_rows e
    WHERE kind = 'post' AND e.step = r.post_step AND e.trader = r.author) AS text
FROM post_read_rows r CROSS JOIN traders t ON t.id = r.reader CROSS JOIN traders a ON a.id = r.author;

DROP VIEW orders;
CREATE VIEW orders AS SELECT
    step, r.id, t.name AS trader, a.name AS asset, CASE kind WHEN 0 THEN 'market' WHEN 1 THEN 'limit' WHEN 2 THEN 'stop' WHEN 3 THEN 'cancel' WHEN 4 THEN 'absorb' WHEN 5 THEN 'add liquidity' WHEN 6 THEN 'withdraw liquidity' WHEN 7 THEN 'triggered stop' WHEN 8 THEN 'forced' END AS kind,
    CASE side WHEN -1 THEN 'sell' WHEN 1 THEN 'buy' END AS side,
    CASE WHEN kind != 3 THEN quantity / 1e6 END AS quantity,
    CASE WHEN kind != 4 THEN nullif(price, 0) / 1e6 END AS limit_price,
    CASE kind WHEN 2 THEN detail / 1e6 END AS stop_price,
    nullif(lifetime, 0) AS lifetime,
    CASE WHEN kind IN (3, 7)
        THEN nullif(detail, -1) END AS target,
    priority_fee / 1e6 AS priority_fee, filled / 1e6 AS filled,
    CASE outcome WHEN 0 THEN 'done' WHEN 1 THEN 'open' WHEN 2 THEN 'cut short' WHEN 3 THEN 'rejected' END AS outcome, CASE reason WHEN 1 THEN 'the quantity is not a positive number' WHEN 2 THEN 'the price is not a positive number' WHEN 3 THEN 'the quantity or price is too large' WHEN 4 THEN 'not enough cash' WHEN 5 THEN 'not enough of the asset' WHEN 6 THEN 'over the leverage limit' WHEN 7 THEN 'nothing left within the price limit' WHEN 8 THEN 'trading is halted' WHEN 9 THEN 'no such open order' WHEN 10 THEN 'too many open orders' WHEN 11 THEN 'the account is being liquidated' WHEN 12 THEN 'a margin account cannot provide liquidity' WHEN 13 THEN 'no pool shares to withdraw' WHEN 14 THEN 'no flow to absorb' WHEN 15 THEN 'too small to trade' WHEN 16 THEN 'expired' WHEN 17 THEN 'would trade with its own order' WHEN 18 THEN 'the share or spread is not between 0 and 1' WHEN 19 THEN 'no order on the other side' WHEN 20 THEN 'the market has no pool' WHEN 21 THEN 'over the credit limit' END AS reason
FROM order_rows r CROSS JOIN traders t ON t.id = r.trader CROSS JOIN assets a ON a.id = r.asset;

DROP VIEW fills;
CREATE VIEW fills AS SELECT
    step, a.name AS asset, CASE venue WHEN 0 THEN 'pool' WHEN 1 THEN 'book' WHEN 2 THEN 'midpoint' WHEN 3 THEN 'call' END AS venue,
    CASE side WHEN -1 THEN 'sell' WHEN 1 THEN 'buy' END AS side, quantity / 1e6 AS quantity,
    1.0 * r.cash / quantity AS price, r.cash / 1e6 AS cash, t.name AS taker, taker_order,
    m.name AS maker, nullif(maker_order, -1) AS maker_order,
    fee / 1e6 AS fee, rebate / 1e6 AS rebate
FROM fill_rows r CROSS JOIN traders t ON t.id = r.taker CROSS JOIN assets a ON a.id = r.asset
LEFT JOIN traders m ON m.id = r.maker;

DROP VIEW prices;
CREATE VIEW prices AS SELECT
    step, a.name AS asset, price / 1e6 AS price, reference / 1e6 AS reference,
    volume / 1e6 AS volume, r.pool_cash / 1e6 AS pool_cash, r.pool_units / 1e6 AS pool_units,
    nullif(bid, 0) / 1e6 AS bid, nullif(ask, 0) / 1e6 AS ask,
    bid_depth / 1e6 AS bid_depth, ask_depth / 1e6 AS ask_depth, volume > 0 AS traded
FROM price_rows r CROSS JOIN assets a ON a.id = r.asset;

DROP VIEW llm_attempts;
CREATE VIEW llm_attempts AS SELECT
    step, t.name AS trader, call, attempt, CASE result WHEN 0 THEN 'usable' WHEN 1 THEN 'unusable' WHEN 2 THEN 'no reply' WHEN 3 THEN 'set aside' END AS result,
    CASE source WHEN 0 THEN 'sent' WHEN 1 THEN 'sent, usage assumed' WHEN 2 THEN 'shared' WHEN 3 THEN 'inherited' END AS source,
    (SELECT content FROM text_rows WHERE id = r.request) AS request, (SELECT content FROM text_rows WHERE id = r.context) AS context, (SELECT content FROM text_rows WHERE id = r.prompt) AS prompt, (SELECT content FROM text_rows WHERE id = r.reply) AS reply, (SELECT content FROM text_rows WHERE id = r.failure) AS failure, (SELECT content FROM text_rows WHERE id = r.parameters) AS parameters,
    input_tokens, output_tokens, cost, latency_ms,
    (SELECT content FROM text_rows WHERE id = r.model) AS answered_by, reasoning_tokens
FROM attempt_rows r LEFT JOIN traders t ON t.id = r.trader;

DROP VIEW llm_calls;
CREATE VIEW llm_calls AS SELECT
    step, t.name AS trader, call, (SELECT substr(content, 12, instr(substr(content, 12), '"') - 1)
    FROM text_rows WHERE id = r.request) AS model,
    CASE result WHEN 0 THEN 'ok' ELSE 'failed' END AS status,
    (SELECT content FROM text_rows WHERE id = r.context) AS context, (SELECT content FROM text_rows WHERE id = r.prompt) AS prompt, (SELECT content FROM text_rows WHERE id = r.reply) AS reply, (SELECT content FROM text_rows WHERE id = r.failure) AS failure, (SELECT content FROM text_rows WHERE id = r.parameters) AS parameters,
    CASE source WHEN 0 THEN 'sent' WHEN 1 THEN 'sent, usage assumed' WHEN 2 THEN 'shared' WHEN 3 THEN 'inherited' END AS source, attempts, input_tokens, output_tokens, cost, latency_ms,
    (SELECT content FROM text_rows WHERE id = r.model) AS answered_by, reasoning_tokens
FROM (
    SELECT step, trader, call, max(attempt) AS attempts, result, source, request, context, prompt, reply, failure, parameters,
        sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
        CASE count(cost) WHEN count(*) THEN sum(cost) END AS cost, sum(latency_ms) AS latency_ms,
        model, sum(reasoning_tokens) AS reasoning_tokens
    FROM attempt_rows WHERE step >= 0 GROUP BY step, trader, call
) r CROSS JOIN traders t ON t.id = r.trader;
