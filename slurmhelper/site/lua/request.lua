-- Reading a job's request.

local request = {}

function request.given(text)
  return text ~= nil and text ~= ""
end

function request.split(text)
  local items = {}
  for item in string.gmatch(text or "", "[^,]+") do
    items[#items + 1] = item
  end
  return items
end

-- The partitions that the job may run in: those it names, or else the default one.
function request.partitions(job, part_list)
  if request.given(job.partition) then
    return request.split(job.partition)
  end
  for name, partition in pairs(part_list) do
    if partition.flag_default ~= 0 then
      return { name }
    end
  end
  return {}
end

-- Slurm marks a number that was not given with one of these.
function request.number(value)
  if value == nil or value == slurm.NO_VAL or value == slurm.NO_VAL16 then
    return nil
  end
  return math.floor(value)
end

-- slurmctld runs as SlurmUser.
function request.is_slurm_user(uid)
  local file = io.open("/proc/self/status")
  local own = file and file:read("*a"):match("\nUid:%s*(%d+)")
  if file then
    file:close()
  end
  return uid == 0 or uid == tonumber(own or "")
end
