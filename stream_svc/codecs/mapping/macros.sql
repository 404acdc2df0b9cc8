-- What every mapping may call. Each gives null for null or empty text, and fails on any other text
-- that it cannot read, which rejects the record.
--
-- A macro's argument is computed wherever it is named, so each is handed to a lambda, as `text`.

CREATE MACRO _text(x) AS [nullif(trim(x::VARCHAR, ' "'), '')];

CREATE MACRO _or_fail(result, text, what) AS CASE WHEN text IS NOT NULL THEN
    coalesce(result, error(what || ' cannot read ''' || left(text, 60) || '''')) END;

CREATE MACRO _amount(text) AS try_cast(rtrim(text, ' BEGKMPTbegikmnptu') AS DOUBLE);

CREATE MACRO _unit(text) AS ltrim(text, ' +-.0123456789');

CREATE MACRO quantity(x) AS list_transform(_text(x), lambda text: _or_fail(
    coalesce(
        try_cast(text AS DOUBLE),
        _amount(text) / 1000 ** list_position(['m', 'u', 'n'], _unit(text)),
        _amount(text) * 1024 ** list_position(['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'], _unit(text)),
        _amount(text) * 1000 ** list_position(['k', 'M', 'G', 'T', 'P', 'E'], _unit(text))),
    text, 'quantity'))[1];

CREATE MACRO size_bytes(x, kilo := 1000) AS list_transform(_text(x), lambda text: _or_fail(
    round(coalesce(
        try_cast(rtrim(text, ' Bb') AS DOUBLE),
        CASE WHEN regexp_full_match(lower(_unit(text)), '[kmgtp]i?b?') THEN _amount(text)
            * if(text ILIKE '%i%', 1024, kilo) ** instr('kmgtp', lower(_unit(text))[1]) END
    ))::BIGINT,
    text, 'size_bytes'))[1];

-- Of the parts of 1h 2m3.5s.
CREATE MACRO _seconds_in(parts) AS list_sum(list_transform(
    regexp_extract_all(parts, '[0-9.]+ ?[a-zµ]+'),
    lambda part: rtrim(part, ' wdhmsuµn')::DOUBLE * [604800, 86400, 3600, 60, 1, 1e-3, 1e-6, 1e-6, 1e-9][
        list_position(['w', 'd', 'h', 'm', 's', 'ms', 'us', 'µs', 'ns'], _unit(part))]));

CREATE MACRO duration_seconds(x) AS list_transform(_text(x), lambda text: _or_fail(
    coalesce(try_cast(text AS DOUBLE), _seconds_in(CASE
        WHEN regexp_full_match(text, '(\d+(\.\d+)? ?([wdhms]|[muµn]s) ?)+') THEN text
        -- ISO 8601, without years and months, which have no fixed length.
        WHEN regexp_full_match(text, 'P(\d+[WD])*(T(\d+(\.\d+)?[HMS])+)?')
            THEN lower(replace(text, 'T', ''))
        WHEN regexp_full_match(text, '(\d+-)?\d+:\d\d:\d\d(\.\d+)?')
            THEN regexp_replace(replace(text, '-', 'd'), ':(\d\d):(.*)', 'h\1m\2s')
    END)),
    text, 'duration_seconds'))[1];

-- A number's unit is told by its size, as for an event's own times.
CREATE MACRO _from_epoch(numbers) AS list_transform(numbers, lambda n: make_timestamptz(
    CASE WHEN n < 1e11 THEN n * 1e6 WHEN n < 1e14 THEN n * 1e3 WHEN n < 1e17 THEN n ELSE n / 1e3
    END::BIGINT))[1];

CREATE MACRO as_time(x) AS list_transform(_text(x), lambda text: _or_fail(
    coalesce(_from_epoch([try_cast(text AS DOUBLE)]), try_cast(text AS TIMESTAMPTZ)),
    text, 'as_time'))[1];
