-- Defers the jobs of an account whose budget is used up, before Slurm can start them.
-- The daemon lists such accounts in a file. It also gives a job back, or sends it to other nodes.
-- What was done to a job is noted in its AdminComment, in the form that cost/deferral.py reads.

local budget = {}

local BUDGET_NOTE = "slurmhelper%-budget%b()"
local SENTENCE = "%[slurmhelper: [^%]]*%]"

local function note_in(comment)
  return (comment or ""):match(BUDGET_NOTE)
end

local function without(pattern, comment)
  return ((comment or ""):gsub("^" .. pattern .. " ?", ""):gsub(" ?" .. pattern, ""))
end

local function set_note(job, comment, note)
  if note_in(comment) ~= note then
    local others = without(BUDGET_NOTE, comment)
    job.admin_comment = note and others ~= "" and others .. " " .. note or note or others
  end
end

-- We run before Slurm checks that the user may use the account. Only `own_account` is sure.
local function stop_for(account, own_account, partitions)
  local file = request.given(account) and io.open(cluster.budget.stop_list)
  if not file then
    return nil
  end
  local text = file:read("*a") or ""
  file:close()
  local ours = false
  for _, name in ipairs(partitions) do
    ours = ours or text:find("\npartition\t" .. name .. "\n", 1, true)
  end
  local _, last = text:find("\nstop\t" .. account:lower() .. "\t", 1, true)
  if ours and last then
    local next_period, reason = text:match("^(%d+)\t([^\n]*)", last + 1)
    if tonumber(next_period) > os.time() then
      local own = account:lower() == (own_account or ""):lower()
      local secret = not own and text:find("\nprivate\n", 1, true)
      return { next_period = tonumber(next_period), reason = not secret and reason }
    end
  end
end

local function tell(stop)
  if stop.reason then
    slurm.log_user("slurmhelper: %s", stop.reason .. ", so this job gets no elastic node before "
      .. os.date("%Y-%m-%dT%H:%M:%S", stop.next_period))
  end
end

local function is_soon(begin_time)
  return begin_time <= os.time() + cluster.budget.notice
end

local function defer(job, comment, stop)
  local own, deferred = job.begin_time or 0, stop.next_period + cluster.budget.margin
  if is_soon(own) and own < deferred then
    local begin = own > os.time() and string.format(";begin=%.0f", own) or ""
    set_note(job, comment, string.format("slurmhelper-budget(until=%.0f%s)", deferred, begin))
    job.begin_time = deferred
  end
end

local function is_placeholder(name, uid)
  return name == cluster.budget.placeholder and request.is_slurm_user(uid)
end

function budget.submit(job, part_list, uid)
  local account = request.given(job.account) and job.account or job.default_account
  local stop = stop_for(account, job.default_account, request.partitions(job, part_list))
  if stop and not is_placeholder(job.name, uid) then
    tell(stop)
    -- Nobody can update a job from scrontab, so it could not be given back. The daemon requeues it.
    if not job.cron_job then
      defer(job, job.admin_comment, stop)
    end
  end
end

-- Slurm cannot compare and set, but we see every update. The daemon's first update of a job that
-- someone else has changed is refused, and its next one comes from a newer reading.
local changed, changed_earlier, changed_since = {}, {}, os.time()

local function remember_change(id)
  if os.time() > changed_since + 600 then
    changed, changed_earlier, changed_since = {}, changed, os.time()
  end
  changed[id] = true
end

local function take_change(id)
  local found = changed[id] or changed_earlier[id]
  changed[id], changed_earlier[id] = nil, nil
  return found
end

-- The daemon writes or removes the note together with a field. The exclusions of an NPU job are steering's.
local function is_from_daemon(job, record)
  local steered = (record.admin_comment or ""):find("slurmhelper(", 1, true)
  return job.admin_comment and (note_in(job.admin_comment) or note_in(record.admin_comment))
    and ((job.begin_time or 0) > 0 or (job.exc_nodes and not steered))
end

local function from_daemon(job, record)
  if take_change(record.job_id) then
    return "the job has changed since it was read"
  end
  -- Slurm erases the priority of a job for which it finds no node. Only we see who had set it.
  local note = note_in(job.admin_comment) or ""
  local wanted = note:match("priority=(%a+)")
  if record.priority > 0 and (wanted == "any" or (wanted and record.direct_set_prio ~= 0)) then
    local priority = string.format("priority=%.0f", record.priority)
    set_note(job, job.admin_comment, (note:gsub("priority=%a+", priority)))
  end
end

local function others_text(comment)
  return without(SENTENCE, without(BUDGET_NOTE, comment))
end

local function from_others(job, record, uid)
  local timed = (job.begin_time or 0) > 0
  local moved = job.account or job.partition or job.exc_nodes
  local note = note_in(record.admin_comment)
  if job.admin_comment then
    set_note(job, job.admin_comment, note)
  end
  local comment = job.admin_comment or record.admin_comment
  if timed or moved or others_text(comment) ~= others_text(record.admin_comment) then
    remember_change(record.job_id)
  end
  local account = job.account == "" and job.default_account or job.account or record.account
  local partitions = request.given(job.partition) and job.partition or record.partition
  -- Slurm has accepted the account that the job has.
  local stop = (timed or moved) and stop_for(account, record.account, request.split(partitions))
  local kept_off = (note or ""):find("excluded=", 1, true)
  if not stop or (kept_off and not moved) or is_placeholder(record.name, record.user_id) then
    return nil
  elseif timed and not is_soon(job.begin_time) then
    tell(stop)
  elseif not request.is_slurm_user(uid) then -- Slurm would not let us write the note.
    local advice = moved and "choose another account or partition, or submit the job again"
      or "the job cannot start yet"
    return stop.reason and stop.reason .. ": " .. advice
      or slurm.ESLURM_INVALID_ACCOUNT -- as Slurm answers a stranger
  elseif timed and not kept_off then
    tell(stop)
    defer(job, comment, stop)
  end
end

-- While a job's reason is BadConstraints, an update that gives no priority erases the one it has.
local function keep_priority(job, record)
  local kept_off = (note_in(record.admin_comment) or ""):find("excluded=", 1, true)
  if kept_off and job.admin_comment and record.priority > 0 and job.priority == slurm.NO_VAL then
    job.priority = record.priority
  end
end

-- The tasks of an array, and the components of a job, all get one request, with our changes in it.
local last_update

local function editable(job)
  return { comment = job.admin_comment or "", begin = job.begin_time or 0, priority = job.priority }
end

local function undo_changes_for_sibling(job, family)
  local last, now = last_update, editable(job)
  if not (last and last.family == family and os.time() <= last.at + 1) then
    return
  end
  for key, value in pairs(last.after) do
    if now[key] ~= value then
      return
    end
  end
  if now.comment ~= last.before.comment then
    job.admin_comment = last.before.comment
  end
  job.begin_time, job.priority = last.before.begin, last.before.priority
end

function budget.modify(job, record, uid)
  if record.job_state % 256 ~= 0 then -- It is not pending.
    return nil
  end
  local family = math.max(record.array_job_id, record.het_job_id)
  undo_changes_for_sibling(job, family)
  local before = editable(job)
  local refusal = (is_from_daemon(job, record) and from_daemon or from_others)(job, record, uid)
  keep_priority(job, record)
  last_update = family > 0
    and { family = family, at = os.time(), before = before, after = editable(job) }
  return refusal
end
