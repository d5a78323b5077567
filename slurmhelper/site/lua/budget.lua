-- Deferring the jobs of an account whose budget is used up, before Slurm can start them.
-- The daemon lists such accounts in a file. It also gives a job back, or sends it to other nodes.

local budget = {}

-- We run before Slurm checks that the user may use the account. Only `own_account` is sure.
local function stop_for(account, own_account, partitions)
  local file = request.given(account) and io.open(cluster.budget.marker)
  if not file then
    return nil
  end
  local text = file:read("*a") or ""
  file:close()
  local ours = false
  for _, name in ipairs(partitions) do
    ours = ours or text:find("\npartition\t" .. name .. "\n", 1, true)
  end
  local _, last = text:find("\naccount\t" .. account:lower() .. "\t", 1, true)
  if ours and last then
    local next_period, reason = text:match("^(%d+)\t([^\n]*)", last + 1)
    if tonumber(next_period) > os.time() then
      local own = account:lower() == (own_account or ""):lower()
      local secret = not own and text:find("\nprivate\n", 1, true)
      return { next_period = tonumber(next_period), reason = not secret and reason }
    end
  end
end

local function defer(job, begin_time, stop)
  local now, marks = os.time(), cluster.budget
  if stop.reason then
    slurm.log_user("slurmhelper: %s", stop.reason .. ", so this job gets no elastic node before "
      .. os.date("%Y-%m-%dT%H:%M:%S", stop.next_period))
  end
  if begin_time <= now + marks.notice then
    job.begin_time = stop.next_period + (begin_time > now and marks.timed or marks.plain)
  end
end

function budget.submit(job, part_list, uid)
  if job.name == cluster.budget.placeholder and request.is_slurm_user(uid) then
    return nil
  end
  local account = request.given(job.account) and job.account or job.default_account
  local stop = stop_for(account, job.default_account, request.partitions(job, part_list))
  if stop then
    defer(job, job.begin_time or 0, stop)
  end
end

function budget.modify(job, record, uid)
  local timed = (job.begin_time or 0) > 0
  local moved = job.account or job.partition or job.exc_nodes
  local pending = record.job_state % 256 == 0
  if not (pending and (timed or moved)) or request.is_slurm_user(uid) then
    return nil
  end
  local account = job.account == "" and job.default_account or job.account or record.account
  local partitions = request.given(job.partition) and job.partition or record.partition
  -- Slurm has accepted the account that the job has.
  local stop = stop_for(account, record.account, request.split(partitions))
  if stop and timed then
    defer(job, job.begin_time, stop)
  elseif stop then -- Slurm does not show us the job's own begin time, so we cannot keep it.
    return stop.reason and stop.reason .. ": choose another account or partition, or submit the job again"
      or slurm.ESLURM_INVALID_ACCOUNT -- as Slurm answers a stranger
  end
end
