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

local function wrong_size(job, name, hosts)
  local least, most = request.number(job.min_nodes), request.number(job.max_nodes)
  if least == nil and hosts == 1 then
    return nil
  end
  local exact = least ~= nil and (most == nil or most == least)
  if exact and (least == hosts or (cluster.blocks and least > 0 and least % hosts == 0)) then
    return nil
  end
  return string.format(
    "a job in %s takes a whole TPU slice of %d hosts: ask for -N%d%s",
    name, hosts, hosts, cluster.blocks and ", or a multiple of that" or "")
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
  local problem = wrong_size(job, name, nodeset.hosts)
  if problem then
    return problem
  end
  if request.given(job.prefer) then
    return "--prefer could put a TPU job across two slices: leave it out, or use --constraint"
  end
  job.min_nodes = request.number(job.min_nodes) or 1
  job.max_nodes = job.min_nodes
  -- Every CPU, in place of --exclusive: Slurm 22.05 cannot restart an exclusive job that has lost
  -- all its nodes.
  job.pn_min_cpus = nodeset.cpus
  job.shared = slurm.NO_VAL16
  if cluster.blocks or nodeset.hosts == 1 then
    return nil
  end
  -- Our nodes have no feature but their slice's, so a constraint can only name slices.
  local wanted = {}
  for feature in string.gmatch(job.features or "", "[^%[%]|()]+") do
    wanted[feature] = true
  end
  local slices = {}
  for _, slice in ipairs(nodeset.slices) do
    if wanted[slice] or not request.given(job.features) then
      slices[#slices + 1] = slice
      wanted[slice] = nil
    end
  end
  if next(wanted) or #slices == 0 then
    return string.format(
      "--constraint in %s can only choose slices, as in -C %s", name, nodeset.slices[1])
  end
  job.features = #slices == 1 and slices[1] or "[" .. table.concat(slices, "|") .. "]"
end

function tpu.modify(job, record)
  local moved_in = request.given(job.partition) and job.partition ~= record.partition
    and tpu_partition(request.split(job.partition))
  local reshaped = job.features ~= nil or job.prefer ~= nil
    or request.number(job.min_nodes) or request.number(job.max_nodes)
    or request.number(job.pn_min_cpus)
  if moved_in or (reshaped and tpu_partition(request.split(record.partition))) then
    return "a TPU job's partition, size and constraints cannot change: submit it again"
  end
end
