-- For wrk. Its arguments: a token, a body with a %09d for the key (or "" for a GET), the number of keys, a seed,
-- and the milliseconds that a connection waits before each request.
local template, keys

function init(arguments)
    local token, body, pause = arguments[1], arguments[2], tonumber(arguments[5])
    keys = tonumber(arguments[3])
    math.randomseed(tonumber(arguments[4]))
    local headers = { ["Authorization"] = "Bearer " .. token, ["Content-Type"] = "application/json" }
    if body == "" then
        template = wrk.format("GET", nil, headers)
    else
        -- All keys have one length, so only the key changes from one request to the next.
        local sample = body:format(0)
        template = wrk.format("POST", nil, headers, sample):sub(1, -#sample - 1) .. body
    end
    delay = pause > 0 and function() return pause end or nil
end

function request()
    return template:format(math.random(0, keys - 1))
end

function done(summary, latency)
    local errors = summary.errors
    local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
    print(summary.requests, failed, summary.duration, latency:percentile(50), latency:percentile(99))
end
