// Many of the people, places and events in these passages are invented.
#include "quantize/builtin_text.hpp"

namespace drywood {
namespace {

// NOLINTBEGIN(bugprone-suspicious-missing-comma,modernize-raw-string-literal)
constexpr std::string_view more_prose_passages[] = {
    "The song is a mid-tempo ballad about the end of a friendship. She wrote it on a "
    "borrowed guitar in a hotel room in Atlanta, and kept the original demo vocal. In the "
    "accompanying music video she wanders through an empty fairground, dressed as a bride. "
    "It debuted at number 12 on the Billboard Hot 100, and she performed it at the Grammy "
    "Awards with a gospel choir.",
    "The station has two island platforms, linked by a footbridge, and is served by four "
    "trains an hour. Plans for a tunnel under the harbour were approved in 2016, but work "
    "has been delayed by lawsuits. The neighbourhood, once known for its warehouses and "
    "breweries, now has some of the highest rents in the city. Its tallest building, a "
    "54-storey office tower, was sold last year to a pension fund.",
    "We thank the reviewers for their comments. As Figure 3 shows, accuracy improves with "
    "the size of the training set, but levels off beyond ten thousand examples (Chen et al., "
    "2019). One limitation is that our sample was drawn from a single hospital. Further work "
    "is needed to establish whether the association is causal, and whether it holds in older "
    "adults.",
    "The trial opened at the Old Bailey in February. The prosecution alleged that the "
    "accused had poisoned her lodger for his insurance; the defence replied that he had "
    "taken the arsenic himself. After deliberating for less than an hour, the jury found her "
    "guilty. Newspapers campaigned for a reprieve, and the sentence was commuted to life "
    "imprisonment. She was released in 1904 and emigrated to Canada.",
    "The comic's hero first appeared in 1963 as a minor villain, and was given his own title "
    "a decade later. Successive writers have portrayed him as a scientist, a soldier and a "
    "ghost. In the animated adaptation he is voiced by a former wrestler, who had held the "
    "world championship three times. Fans objected to the new costume, and the studio "
    "quietly restored the old one.",
    "Rome's legions reached the Danube under Augustus, and a line of forts soon guarded the "
    "frontier. Grain came from Egypt, olive oil from Spain, and slaves from wherever the "
    "army had last fought. By the third century, inflation and usurpers had emptied the "
    "treasury. The Ottoman siege, twelve hundred years afterwards, lasted fifty-three days "
    "and ended when cannon breached the western wall.",
    "Volunteers meet every second Sunday to clear litter from the marsh, count butterflies "
    "and repair the boardwalk. No experience is necessary, and tools are provided. Last year "
    "we planted 600 willows and saw otters for the first time since 1989. Bring boots, a "
    "packed lunch and a friend! For details, ring the warden or ask at the post office.",
    "Because the rules award a point for every piece that is surrounded, a player who is "
    "behind will often start a fight that cannot be calculated. The reigning champion, then "
    "aged nineteen, lost the first two games and won the next four. At the Olympic Games "
    "that summer, the rowing eight took silver, finishing 0.4 seconds behind the "
    "Netherlands, and the marathon was run in record heat.",
    "The castle occupies a spur above the confluence of two streams, and consists of a "
    "square keep, a gatehouse and a curtain wall with four round towers. It was granted to "
    "the Earl of Pembroke in 1247, besieged by Parliamentary forces in 1645, and afterwards "
    "quarried for stone. The ruins, which inspired a watercolour by Turner, have been in the "
    "care of the state since 1923.",
    "Apple and pear trees should be pruned in winter, while they are dormant. Remove dead or "
    "crossing branches first, then shorten last year's growth by a third, cutting just above "
    "an outward-facing bud. A mulch of compost keeps the roots moist. Aphids rarely do "
    "lasting harm, and ladybirds will usually deal with them before you need to.",
    "Japanese carrier aircraft attacked the anchorage shortly before noon, sinking a "
    "destroyer and two transports. The Marines ashore, short of food and ammunition, dug in "
    "around the airfield. Admiral Kessler was criticized for withdrawing his cruisers, but "
    "he maintained in his memoirs that he had had no choice. Reinforcements did not arrive "
    "until 18 September, by which time malaria had disabled a third of the division.",
    "Q: Can I change my booking? A: Yes, up to 24 hours before departure, for a fee. Q: Do "
    "you store my card details? A: No. Payments are handled by a third party, and we keep "
    "only the last four digits. We use cookies to remember your preferences and to analyse "
    "traffic. By continuing to use this site you agree to our Terms of Service and Privacy "
    "Policy.",
    "Robert Ashby is an English stage and screen actor. He had a guest role in a hospital "
    "drama in 1999, and then spent two seasons with the Royal Shakespeare Company, where he "
    "played Horatio and Edgar. In 2006 he starred opposite Helen Marsh in a comedy at the "
    "Almeida Theatre in London. A reviewer for The Guardian called him \"quietly "
    "devastating\". He lives in Brighton with his husband and their two children.",
    "An enzyme lowers the activation energy of a reaction without being consumed. The gene "
    "that encodes this one lies on chromosome 17 and has eleven exons; the protein folds "
    "into two domains, with a zinc ion at the active site. Mice that lack it develop "
    "normally but are infertile. Inhibitors are being studied as treatments for breast "
    "cancer and Alzheimer's disease.",
    "The dragon had been asleep so long that a village had grown up on its back. Mira knew "
    "this, as everyone did, in the way one knows that the sun will someday go out. So when "
    "the well ran warm, and the cups began to tremble on their hooks, she finished feeding "
    "the hens before she went to wake the wizard. \"Ah,\" he said. \"Is it Thursday "
    "already?\"",
    "Inflation erodes the real value of debts as well as savings. If households expect "
    "prices to keep rising, they bargain for higher wages, and firms pass on the cost. "
    "Keynes argued that in a slump the state should borrow and spend, whereas monetarists "
    "stressed the supply of money. A progressive income tax, unlike a tax on sales, takes a "
    "larger share from the rich.",
    "The mosque was commissioned by the sultan's mother and completed in 1585. Its dome, 26 "
    "metres across, rests on eight piers, and the prayer hall is lined with blue and red "
    "tiles. Jews, Armenians and Greeks lived in the adjoining quarter until the population "
    "exchange of the 1920s. UNESCO added the old city to its World Heritage List in 1985.",
    "Good evening, and thank you all for coming. Four years ago we were told that it "
    "couldn't be done. Well, look around you! We have built homes, we have hired nurses, and "
    "we have balanced the books. But I did not come here tonight to talk about the past. I "
    "came to ask for your help, because our work is not yet finished.",
    "The shark inhabits warm coastal waters of the Indian and western Pacific Oceans, "
    "usually at depths of less than 50 m (160 ft). It feeds at night on bony fishes, squid "
    "and crustaceans. Females give birth to litters of up to six pups after a gestation of "
    "ten months. Although harmless to humans, it is caught for its fins and liver oil, and "
    "the IUCN has assessed it as vulnerable.",
    "With a 6.1-inch OLED display, 256 GB of storage and a faster processor, the new model "
    "is a modest upgrade. Photos are sharp in daylight but noisy indoors, and the speakers "
    "sound thin. I got about a day and a half from a charge. At $799 it is hard to recommend "
    "over last year's phone, which Samsung and Google both undercut. Verdict: 7/10.",
    "In 1863 Lincoln's proclamation declared the slaves of the Confederacy free, and nearly "
    "180,000 Black men went on to serve in the Union Army. Reconstruction brought schools "
    "and the ballot, but white supremacists regained control of the Southern states by fraud "
    "and terror. Segregation remained the law until the civil rights movement, with its "
    "boycotts and marches, forced Congress to act.",
    "A prime number has no divisors other than one and itself. Euclid showed that there are "
    "infinitely many: multiply any finite list together, add one, and the result has a "
    "factor that is not on the list. No efficient algorithm is known for factoring large "
    "integers, a fact on which much of cryptography depends. Riemann's conjecture about "
    "their distribution is still unproved.",
    "Hamilton took pole position by two tenths of a second, but a slow pit stop on lap 23 "
    "dropped him behind both Ferraris. The safety car was deployed after a collision at the "
    "first corner. In the boat race that weekend, Cambridge won the toss, chose the Surrey "
    "station, and led from start to finish, winning by three lengths in a time of 18 minutes "
    "9 seconds.",
    "The volcano last erupted in 1707, when ash fell on towns a hundred kilometres away. It "
    "lies where one tectonic plate sinks beneath another, and its lavas range from basalt to "
    "dacite. The climate on its slopes is cool and wet, with an average annual precipitation "
    "of 2,400 mm; snow lingers into July. The lake at its foot drains eastward through a "
    "gorge into the bay.",
    "Er öffnete die Tür und sah, dass niemand zu Hause war. Nous avons marché jusqu'à la mer "
    "sans dire un mot, puis il s'est mis à pleuvoir. ¿Puedes decirme dónde está la estación? "
    "No lo sé, pero mi hermana vive cerca. Saya ingin belajar memasak. Bugün hava çok güzel. "
    "Tôi rất thích đọc sách.",
    "Responsibilities include managing a team of five, preparing budgets, and reporting to "
    "the head of operations. The successful candidate will have a bachelor's degree, at "
    "least three years' experience, and excellent communication skills. We offer flexible "
    "hours and a competitive salary. Applications close on Friday, 12 November; interviews "
    "will be held the following week.",
    "According to the Gospel, the disciples were mending their nets when Jesus called them. "
    "Early theologians disputed whether the Son was equal to the Father, and a council was "
    "summoned to settle the matter. Buddhist teaching, by contrast, denies that there is a "
    "permanent self. Luther's protest against indulgences, spread by the printing press, "
    "split the Western Church.",
    "The ministry said in a statement that talks would resume in Geneva next week, and urged "
    "both sides to respect the ceasefire. Aid agencies estimate that 1.5 million people have "
    "fled their homes since fighting broke out in April. Russia and China abstained from the "
    "Security Council vote. A spokesman for the rebels, speaking on condition of anonymity, "
    "denied any involvement in the bombing.",
    "The manga was serialized in a weekly magazine from 1997 to 2004 and collected in 28 "
    "volumes. It tells of a timid student who can see spirits, and of the swordswoman sent "
    "to protect him. An anime adaptation ran for 52 episodes, and was licensed in North "
    "America with an English dub. IGN praised the artwork and the boss battles of the tie-in "
    "game, but criticized its camera and repetitive missions.",
    "Light slows down in glass, which is why a lens can bend it to a focus. Maxwell showed "
    "that it is an electromagnetic wave, and Einstein that it comes in quanta, whose energy "
    "is proportional to their frequency. During the war, physicists at Los Alamos used the "
    "fission of uranium and plutonium to build a bomb. Many of them later campaigned against "
    "nuclear weapons.",
    "My landlord still hasn't returned my deposit, and it's been two months. I've emailed "
    "twice, no reply. Should I go to small claims, or is that overkill? Reply: Not a lawyer, "
    "but send a letter by registered mail first and give him 14 days. That worked for me. "
    "Also, take screenshots of EVERYTHING. Good luck, OP.",
    "King Æthelred's reign was troubled by Viking raids, which he tried to buy off with "
    "silver. A charter of 1004 names the bishop among its witnesses, but nothing is known of "
    "his family. After the Norman Conquest the see was moved, and his relics were translated "
    "to the new cathedral. In Ireland and Scotland, rival dynasties contested the kingship "
    "well into the twelfth century.",
    "Stand with your feet shoulder-width apart, keep your back straight, and lower yourself "
    "until your thighs are parallel to the floor. Aim for three sets of ten. Muscles need "
    "protein and rest in order to grow, so don't train the same ones on consecutive days. "
    "Whole grains, beans and leafy vegetables supply fibre, iron and vitamins that "
    "supplements can't fully replace.",
    "The locomotives were built at Swindon between 1923 and 1950 to haul express passenger "
    "trains. They had four cylinders and a boiler pressure of 225 psi, and proved economical "
    "with coal. Diesels replaced them in the 1960s; eight survive in preservation. The line "
    "itself, engineered with gentle gradients and a broad gauge, had cost more than twice "
    "the original estimate.",
    "Her first collection, printed at her own expense, sold eleven copies. She worked as a "
    "typist, a translator and a night porter, married twice, and quarrelled with nearly "
    "everyone who tried to help her. Recognition came late: the Pulitzer Prize in 1971, and "
    "honorary degrees from Harvard and Yale. Asked what poetry was for, she replied, \"What "
    "is a window for?\"",
    "The spacecraft was launched from Cape Canaveral on an Atlas rocket and entered orbit "
    "around Mars seven months later. Its instruments found clay minerals, which form only in "
    "the presence of water. Jupiter's moon Europa, whose icy crust probably hides an ocean, "
    "is NASA's next target. Contact was lost in 2006, apparently because a software error "
    "had overheated a battery.",
    "Residents were told to boil their tap water on Monday after a pipe burst near the "
    "treatment works. Two schools were shut, and the A38 was closed in both directions. A "
    "46-year-old man was taken to hospital with minor injuries. The council has apologised, "
    "and says that repairs should be finished by Wednesday evening. Anyone with information "
    "is asked to contact the police.",
    "The pharaoh's tomb had been robbed in antiquity, but its painted ceiling was intact. "
    "Far to the west, the Maya built pyramids, tracked the movements of Venus, and recorded "
    "the victories of their rulers on stone stelae. Radiocarbon dates suggest that the site "
    "was abandoned around 900 AD. Spanish conquerors, arriving six centuries later, burned "
    "most of the books that they found.",
    "Ubisoft's engine streams the world in tiles, so there are no loading screens. Microsoft "
    "released the operating system to manufacturers in July, with a redesigned Start menu "
    "and support for touch. Version 2.4.1 fixes a crash on startup and a vulnerability that "
    "allowed remote code execution. Users are advised to back up their files, install the "
    "update and restart.",
    "Cheese is made by curdling milk with rennet, draining off the whey, and leaving the "
    "curd to ripen. Wine from the valley's chalky soils is dry and pale, with notes of apple "
    "and almond. Rice, fish sauce, chillies and lime are the basis of the cooking further "
    "east, where street vendors serve noodle soup from dawn. Tea is offered to every guest, "
    "and it is impolite to refuse.",
    "The constitution vests legislative power in a bicameral parliament, whose lower house "
    "is elected every four years by proportional representation. The prime minister must "
    "retain its confidence. In the general election of 2010 the Liberals won 38 percent of "
    "the vote and formed a coalition with the Greens. A referendum on abolishing the "
    "monarchy was narrowly defeated.",
    "The front stalled over the Midwest, and on the afternoon of April 3 it spawned more "
    "than thirty tornadoes. The strongest, rated F4, tore the roofs from a high school and "
    "threw cars into a field. Farther east the typhoon season was unusually quiet, with only "
    "nineteen named storms. Forecasters blamed wind shear and cooler than normal sea surface "
    "temperatures.",
    "Nothing in the room had been moved. The piano stood open, and a glass of water, furred "
    "with dust, waited on the sill. It is a truth that the old are slow to admit, he "
    "reflected, that one may be perfectly wretched in a comfortable house. He rang for the "
    "maid, recollected that she had been dismissed, and went down to see about the fire "
    "himself.",
    "The guitarist and the singer met at art college in Leeds, and recruited a bassist "
    "through an advertisement. Their early records mixed punk with reggae; the later ones, "
    "produced by a hip hop DJ, sampled soul and gospel. Rolling Stone gave the fourth three "
    "stars out of five. They split up in 1994, citing exhaustion, and reunited for a charity "
    "concert in 2012.",
    "Students will be able to identify the main idea of a passage and support it with "
    "evidence. Begin by asking the class what they already know about volcanoes. In pairs, "
    "have them underline unfamiliar words and guess the meanings from context. For homework, "
    "they should write a paragraph of five to seven sentences. Which of the following is a "
    "noun? (a) quickly (b) river (c) under",
    "The Soviet offensive opened on a front of 400 miles, and within a fortnight Army Group "
    "Centre had ceased to exist. Hitler forbade any retreat. In occupied Poland and "
    "Yugoslavia, partisans cut the railways, and the Germans shot hostages in reprisal. "
    "Churchill, Roosevelt and Stalin met the following February to settle the borders of "
    "postwar Europe.",
    "The Celtics trailed by 14 at halftime, but Johnson hit a three-pointer at the buzzer to "
    "force overtime. He averaged 21.4 points and 7.8 rebounds per game that season and was "
    "selected as an All-Star. The Yankees' left-hander, for his part, struck out eleven and "
    "allowed two hits in eight innings. In hockey, Montreal won the Stanley Cup in six games.",
    "A trust arises when one person holds property for the benefit of another. The plaintiff "
    "must prove, on the balance of probabilities, that the defendant owed a duty of care and "
    "that its breach caused the loss. Writing for the majority, Justice Brennan held that "
    "the First Amendment protects even offensive speech. Three justices dissented. Copyright "
    "generally lasts for seventy years after the author's death.",
    "Cats hide pain well, so a change in appetite may be the only sign that something is "
    "wrong. Puppies need short, frequent walks and plenty of company. The breed, developed "
    "in the Scottish Highlands for herding, has a dense double coat that should be brushed "
    "weekly. Wolves, from which all dogs descend, hunt deer and elk in packs and defend "
    "large territories.",
    "Gandhi's march to the sea drew the attention of the world to British rule in India. "
    "Partition, seventeen years later, uprooted millions in Punjab and Bengal. In China the "
    "Qing dynasty had fallen in 1912, and the Communists under Mao defeated the Nationalists "
    "in 1949. Korea was divided, and in Vietnam the French gave way to the Americans.",
    "The sculpture, cast in bronze and nearly five metres tall, was unveiled in the park in "
    "1931. Its design was chosen by a committee from among 74 entries. The coin struck for "
    "the same anniversary shows an eagle on the reverse and the head of Liberty on the "
    "obverse; many went unsold and were returned to the Mint to be melted. Collectors now "
    "pay several hundred dollars for one.",
    "So, um, what we did was, we basically just asked people to keep a diary for a week. "
    "Right. And what surprised you? Well, I mean, almost nobody was as busy as they thought "
    "they were. Huh. Including me, by the way! Okay, we're going to take a quick break, and "
    "when we come back we'll hear from some of our listeners.",
};
// NOLINTEND(bugprone-suspicious-missing-comma,modernize-raw-string-literal)

}  // namespace

std::span<const std::string_view> builtin_more_prose() noexcept { return more_prose_passages; }

}  // namespace drywood
