-- For wrk. Its arguments: a token, a body with a %09d for each key (or "" for a GET), the number of keys, a seed,
-- and the milliseconds that a connection waits before each request.
local template, keys
local chosen = {}

function init(arguments)
    local token, body, pause = arguments[1], arguments[2], tonumber(arguments[5])
    keys = tonumber(arguments[3])
    math.randomseed(tonumber(arguments[4]))
    local headers = { ["Authorization"] = "Bearer " .. token, ["Content-Type"] = "application/json" }
    if body == "" then
        template = wrk.format("GET", nil, headers)
    else
        -- All keys have one length, so only the keys change from one request to the next.
        for _ in body:gmatch("%%09d") do chosen[#chosen + 1] = 0 end
        local sample = body:format(unpack(chosen))
        template = wrk.format("POST", nil, headers, sample):sub(1, -#sample - 1) .. body
    end
    delay = pause > 0 and function() return pause end or nil
end

function request()
    for index = 1, #chosen do chosen[index] = math.random(0, keys - 1) end
    return template:format(unpack(chosen))
end

function done(summary, latency)
    local errors = summary.errors
    local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
    print(summary.requests, failed, summary.duration, latency:percentile(50), latency:percentile(99))
end
