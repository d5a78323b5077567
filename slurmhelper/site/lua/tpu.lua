-- A TPU job takes exactly one whole slice, or whole slices under topology/block.
-- `submit` and `modify` return the reason for a refusal, or nothing.

local tpu = {}

local function tpu_partition(names)
  for _, name in ipairs(names) do
    if cluster.tpu[name] then
      return name
    end
  end
end

-- The hosts that the job asks for: with -N, or else through its tasks.
local function hosts_asked(job, hosts)
  local least, most = request.number(job.min_nodes), request.number(job.max_nodes)
  local tasks, each = request.number(job.num_tasks), request.number(job.ntasks_per_node)
  if most or (least and least > 1) then
    return (most or least) == least and least or nil
  elseif tasks and each and each > 0 then
    return math.ceil(tasks / each)
  end
  -- Chips alone, with no number of tasks, are asked of each host in the slice.
  local chips = (job.tres_per_node or ""):find("%f[%w]tpu%f[%W]")
  return (tasks or (chips and hosts) or 1) >= hosts and hosts or least
end

local function wrong_size(asked, name, hosts)
  if asked == hosts or (cluster.blocks and asked and asked > 0 and asked % hosts == 0) then
    return nil
  end
  return string.format(
    "a job in %s takes a whole TPU slice of %d hosts: ask for -N%d%s",
    name, hosts, hosts, cluster.blocks and ", or a multiple of that" or "")
end

local function too_many_chips(job, name, chips)
  for _, item in ipairs(request.split(job.tres_per_node)) do
    if (tonumber(item:match("%f[%w]tpu[:=](%d+)$") or "") or 0) > chips then
      return string.format(
        "--gres counts the TPU chips of one host, and in %s that has %d: ask for --gres=tpu:%d",
        name, chips, chips)
    end
  end
end

-- Whether a slice meets a --constraint. Like Slurm, it reads from left to right.
local function satisfies(constraint, slice, features)
  local tokens = constraint:gsub("%*%d+", ""):gsub("[&,|()%[%]]", " %0 "):gmatch("%S+")
  local function group()
    local result, either = true, false
    for token in tokens do
      if token == ")" or token == "]" then
        break
      elseif token:find("^[&,|]$") then
        either = token == "|"
      else
        local value = token == slice or features[token] or (token:find("^[(%[]$") and group())
        result = either and (result or value) or (not either and result and value)
      end
    end
    return result
  end
  return group()
end

local function take_every_cpu(job, nodeset)
  if cluster.exclusive then
    job.shared = 0
    return
  end
  -- Slurm 22.05 cannot restart an exclusive job that has lost all its nodes.
  local threads = request.number(job.threads_per_core) or request.number(job.ntasks_per_core)
  job.pn_min_cpus = nodeset.cores * math.min(threads or nodeset.threads, nodeset.threads)
  job.shared = slurm.NO_VAL16
end

-- Slurm takes the first slice that is free, even if it is powered down.
local function warm_first(slices)
  local file, ours, ordered = io.open(cluster.slice_order), {}, {}
  for _, slice in ipairs(slices) do
    ours[slice] = true
  end
  local names = (file and file:read("*a") or "") .. " " .. table.concat(slices, " ")
  for slice in names:gmatch("%S+") do
    ordered[#ordered + 1], ours[slice] = ours[slice] and slice or nil, nil
  end
  if file then
    file:close()
  end
  return ordered
end

function tpu.submit(job, part_list)
  local names = request.partitions(job, part_list)
  local name = tpu_partition(names)
  if not name then
    return nil
  end
  if #names > 1 then
    return string.format("%s holds TPU slices, so ask for it alone: -p %s", name, name)
  end
  local nodeset = cluster.tpu[name]
  local hosts = hosts_asked(job, nodeset.hosts)
  local problem = wrong_size(hosts, name, nodeset.hosts) or too_many_chips(job, name, nodeset.chips)
  if problem then
    return problem
  end
  if request.given(job.prefer) then
    return "--prefer could put a TPU job across two slices: leave it out, or use --constraint"
  end
  job.min_nodes, job.max_nodes = hosts, hosts
  take_every_cpu(job, nodeset)
  if cluster.blocks or nodeset.hosts == 1 then
    return nil
  end
  local slices = {}
  for _, slice in ipairs(warm_first(nodeset.slices)) do
    slices[#slices + 1] = satisfies(job.features or "", slice, nodeset.features) and slice or nil
  end
  if #slices == 0 then
    return string.format(
      "no slice in %s meets that --constraint: name its features, or slices as in -C %s",
      name, nodeset.slices[1])
  end
  job.features = #slices == 1 and slices[1] or "[" .. table.concat(slices, "|") .. "]"
end

function tpu.modify(job, record)
  local moved_in = request.given(job.partition) and job.partition ~= record.partition
    and tpu_partition(request.split(job.partition))
  local reshaped = job.features ~= nil or job.prefer ~= nil
    or request.number(job.min_nodes) or request.number(job.max_nodes)
    or request.number(job.pn_min_cpus) or request.number(job.shared)
  if moved_in or (reshaped and tpu_partition(request.split(record.partition))) then
    return "a TPU job's partition, size and constraints cannot change: submit it again"
  end
end
